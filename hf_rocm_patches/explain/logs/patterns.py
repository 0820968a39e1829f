"""What a log is searched for."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from hf_rocm_patches.explain.logs.needs import ANY_QUOTES, QUOTES, Block, Needs, needs_of

GAP = "…"


@dataclass(frozen=True)
class Pattern:
    """A regular expression. One that is `lowered` is written in lower case, and matches any."""

    source: str
    lowered: bool = True

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.MULTILINE)

    @cached_property
    def needs(self) -> list[Needs]:
        return needs_of(self.source)

    def text_in(self, block: Block) -> str:
        return block.lowered if self.lowered else block.text


@cache
def pattern_of(wording: str) -> Pattern:
    """A message as it is printed, with GAP for what varies within its line.

    Letter case and quotes may differ, a space may be a line break, and a backslash may be escaped, as in JSON.
    """
    special = {GAP: r".{0,400}?", " ": r"\s+", "\\": r"\\+", **dict.fromkeys(QUOTES, ANY_QUOTES)}
    text = wording.lower().lstrip(QUOTES)  # A literal start is what makes a search fast.
    start = r"\b" if text.startswith("hip ") else ""  # Not "ownership error".
    # A quoted name ends with its quote, even in a copy that has lost it: 'get_rank' is not 'get_ranks'.
    end = "(?![a-z])" if text[-1].isalpha() else r"(?!\w)" if text[-1] in QUOTES else ""
    return Pattern(start + "".join(special.get(letter) or re.escape(letter) for letter in text.rstrip(GAP)) + end)
