"""A log as plain text, a block at a time."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

BLOCK_SIZE = 1 << 21
HINT_PREFIX = "hf_rocm_patches hint:"
_LONGEST_MESSAGE = 1 << 13
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-9A-B])")
# With the lines to paste, which stand bare between a line that ends in a colon and the hint's next.
_HINT = re.compile(rf"{HINT_PREFIX}[^\r\n]*(?:(?<=:)(?:\n.*){{1,4}}?(?=\n.*{HINT_PREFIX}))?")
_TIME = re.compile(r"^\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.+:Z]+\]?(?: |$)", re.MULTILINE)
_BASE64 = re.compile(r"(?<![ A-Za-z0-9+/])[A-Za-z0-9+/]{76,}")


def blocks(log: BinaryIO) -> Iterator[tuple[int, str]]:
    """Whole lines without terminal codes, many at a time, with the number of the first."""
    line_number, rest = 1, ""
    for chunk, following in itertools.pairwise(itertools.chain(_decoded(log), [""])):
        block = rest + chunk
        end = block.rfind("\n") + 1 if following else len(block)
        if len(block) - end > _LONGEST_MESSAGE:  # A progress bar can fill gigabytes without a newline.
            rest = block[-_LONGEST_MESSAGE:]
        else:
            block, rest = block[:end], block[end:]
        yield line_number, _plain(block)
        line_number += block.count("\n")


def _decoded(log: BinaryIO) -> Iterator[str]:
    first = log.read(BLOCK_SIZE)
    encoding = "utf-16" if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"  # PowerShell
    chunks = itertools.chain([first], iter(lambda: log.read(BLOCK_SIZE), b""))
    return codecs.iterdecode(chunks, encoding, errors="replace")


def _plain(block: str) -> str:
    # NULs are noise: network file systems leave them where two ranks wrote at once.
    text = block.replace("\0", "")
    text = _TERMINAL_CODES.sub("", text) if "\x1b" in text else text
    # No-break spaces come with output that was copied from a notebook in a browser.
    text = (text.replace("\r\n", "\n") if "\r" in text else text).replace("\xa0", " ")
    if text.count(" ") * 64 < len(text) and len(text) > _LONGEST_MESSAGE:  # Encoded data spells every short sign.
        text = _BASE64.sub("...", text)
    if _TIME.match(text):  # Docker and Kubernetes can put it before every line, and so before the rank.
        bare, stamps = _TIME.subn("", text)
        text = bare if stamps >= text.count("\n") > 1 else text
    # Our advice names releases, GPUs and variables that the job did not have.
    return _HINT.sub(lambda hint: HINT_PREFIX + "\n" * hint[0].count("\n"), text)
