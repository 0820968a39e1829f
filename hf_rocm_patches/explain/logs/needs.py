"""Ruling a regular expression out for a block of text without running it.

There are over a thousand patterns and each costs a pass over the text, so one runs only on a block that has the words
and the literal text which its matches must hold.
"""

import re
import string
from functools import cache, cached_property
from typing import NamedTuple

QUOTES = "'\"`"
ANY_QUOTES = r"""[\\'"`]{0,2}"""
_LOOSE = (string.whitespace + "\x1c\x1d\x1e\x1f\\" + QUOTES).encode() + bytes(range(128, 256))
"""Bytes that differ between copies of one message, or that may be part of a space."""
_ONLY_LETTERS = bytes(byte if chr(byte) in string.ascii_lowercase + "\n" else 32 for byte in range(256))
_ESCAPES_AND_SETS = re.compile(r"\\(?:x..|u.{4}|U.{8}|N\{.*?\}|.)|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_INNERMOST_GROUP = re.compile(r"\((\?:|\?<?[=!]|\?)?([^()]*)\)([?*+{]?[?+]?)")
_REPEAT = r"(?:[?*]|\{.*?\})[?+]?"
_MOST_FORMS = 16
# In a pattern's plain form, these stand for anything, for a digit, and for the punctuation that the pattern escaped.
_DOUBT, _DIGIT = ".", "\0"
_ESCAPED = {mark: chr(0xE000 + ord(mark)) for mark in string.punctuation}
_STAND_INS = {
    **{f"\\{mark}": stand_in for mark, stand_in in _ESCAPED.items()},
    **dict.fromkeys((r"\s", r"\ ", r"\b", ANY_QUOTES.partition("{")[0]), " "),
    r"\d": _DIGIT,
}
_UNESCAPE = str.maketrans({stand_in: mark for mark, stand_in in _ESCAPED.items()})


class Needs(NamedTuple):
    """The quickest to look up first."""

    words: set[bytes]
    parts: list[bytes]
    """Of words. A space at an end means that the word ends there."""
    texts: list[bytes]


class Block:
    def __init__(self, text: str) -> None:
        self.text = text
        self._lowered = text.encode().lower()  # Unlike str.lower, it keeps every position.
        shapes = set(self._lowered.translate(_ONLY_LETTERS).split(b"\n"))  # Most lines differ only in their numbers.
        self._words = set(b" ".join(shapes).split())
        self._has_part = cache((b" %b " % b" ".join(self._words)).__contains__)
        self._has_text = cache(self._lowered.translate(None, _LOOSE).__contains__)

    @cached_property
    def lowered(self) -> str:
        return self._lowered.decode()

    def may_match(self, forms: list[Needs]) -> bool:
        for words, parts, texts in forms:
            if words <= self._words and all(map(self._has_part, parts)) and all(map(self._has_text, texts)):
                return True
        return False


def needs_of(source: str) -> list[Needs]:
    """A text that the regular expression matches meets one of these."""
    if re.search(r"\(\?[a-zA-Z]*[x#]", source):  # Comments, which may hold anything.
        return [Needs(set(), [], [])]
    plain = _ESCAPES_AND_SETS.sub(lambda special: _STAND_INS.get(special[0], _DOUBT), source.replace(_DIGIT, _DOUBT))
    return [_needs_of_form(form) for form in _without_choices(plain.encode().lower().decode())]


def _without_choices(plain: str) -> list[str]:
    """`a(b|c)` has the forms `ab` and `ac`."""
    forms = [plain]
    while any(map(_INNERMOST_GROUP.search, forms)):
        forms = [opened for form in forms for opened in _with_a_group_opened(form, len(forms) < _MOST_FORMS)]
    return list(dict.fromkeys(choice for form in forms for choice in form.split("|")))


def _with_a_group_opened(form: str, may_grow: bool) -> list[str]:
    if not (group := _INNERMOST_GROUP.search(form)):
        return [form]
    kind, inside, repeat = group.groups()
    if repeat not in ("", "?") or kind == "?" or not may_grow:
        choices = [_DOUBT + repeat]
    elif kind in (None, "?:"):
        choices = inside.split("|") + [""] * len(repeat)
    else:
        choices = [""]  # A look-around takes no room.
    return [form[: group.start()] + choice + form[group.end() :] for choice in choices]


def _needs_of_form(form: str) -> Needs:
    def runs(text: str, breaks: str) -> list[bytes]:
        parts = re.split(rf".{_REPEAT}|(?<! )\+|[{breaks}]", text, flags=re.DOTALL)
        return [part.replace("+", "").translate(_UNESCAPE).encode() for part in parts]

    phrases = [run.translate(_ONLY_LETTERS) for run in runs(form, ".^$\n")]
    words = {word for phrase in phrases for word in re.findall(rb"(?=((?:^| )[a-z]+ ?))", phrase)}
    tight = re.sub(rf" (?:{_REPEAT}|\+)*", "", form)
    texts = {run.translate(None, _LOOSE) for run in runs(tight, f".^$\n{_DIGIT}")}
    whole = {word for word in words if word[:1] == word[-1:] == b" "}
    return Needs(
        {word.strip() for word in whole},
        sorted(words - whole, key=len, reverse=True),
        sorted((text for text in texts if len(text) > 2), key=len, reverse=True),
    )
