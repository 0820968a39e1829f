"""The architecture behind a product's name, which is all that Windows tells of a GPU."""

import re

# https://github.com/ROCm/TheRock/blob/main/RELEASES.md and AMD's GPU specifications. A laptop's GPU, with M or S after
# its number, is often another chip than the card of that number, so it matches only where it is spelled out.
_PRODUCTS = {
    "gfx1201": r"RX 9070|R9700|R9600D",
    "gfx1200": r"RX 9060",
    "gfx1153": r"820M",
    "gfx1152": r"860M",
    "gfx1151": r"80[456]0S|8065S",
    "gfx1150": r"8[89]0M",
    "gfx1103": r"7[468]0M",
    "gfx1102": r"RX 76[05]0|RX 7[67]00S|RX 7600M|W7[56]00",
    "gfx1101": r"RX 7[78]00|W7700|V710",
    "gfx1100": r"RX 7900|W7[89]00",
    "gfx1035": r"6[68]0M",
    "gfx1034": r"RX 6[45]00",
    "gfx1032": r"RX 66[05]0|W6600",
    "gfx1031": r"RX 67[05]0",
    "gfx1030": r"RX 6800|RX 69[05]0|W6800|V620",
    "gfx1012": r"RX 5500",
    "gfx1010": r"RX 5[67]00",
    "gfx906": r"VII",
    "gfx900": r"RX Vega (56|64)",
    "gfx803": r"RX (4[678]0|5[6-9]0)",
}


def is_amd_product(name: str) -> bool:
    return bool(re.search(r"\b(AMD|Radeon)\b", name, re.IGNORECASE))


def architecture_of_product(name: str) -> str | None:
    """None for another vendor's GPU, and for a name that the table lacks or that several chips share."""
    matches = (arch for arch, pattern in _PRODUCTS.items() if re.search(rf"\b({pattern})\b", name, re.IGNORECASE))
    return next(matches, None) if is_amd_product(name) else None


def is_nameless_integrated(name: str) -> bool:
    """Whether this is a name that the graphics of several Ryzens share, whatever their architecture."""
    return bool(re.fullmatch(r"AMD Radeon ?(\(TM\))? (Graphics|(610M|840M)( Graphics)?)", name, re.IGNORECASE))
