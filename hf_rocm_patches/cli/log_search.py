"""Finding the patches' symptoms in a job's log, in constant memory."""

import logging
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from hf_rocm_patches.engine import Patch
from hf_rocm_patches.engine.log import say

BLOCK_SIZE = 1 << 20
_LONGEST_SYMPTOM = 1 << 13
_SHOWN_AROUND_MATCH = 200
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-9A-B])")


class Sighting(NamedTuple):
    patch: Patch
    line_number: int
    line: str


def search_log(log: BinaryIO, patches: Iterable[Patch]) -> list[Sighting]:
    """The first line that shows each patch's symptom, in the log's order."""
    unseen = {patch: _compiled_patterns(patch) for patch in patches}
    sightings = []
    for first_line, text in _blocks(log):
        for patch, patterns in list(unseen.items()):
            if matches := [match for pattern in patterns if (match := _search_lines(pattern, text))]:
                match = min(matches, key=re.Match.start)
                sightings.append(Sighting(patch, first_line + text.count("\n", 0, match.start()), _line_of(match)))
                del unseen[patch]
    return sorted(sightings, key=lambda sighting: sighting.line_number)


def _compiled_patterns(patch: Patch) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern, re.MULTILINE) for pattern in patch.log_patterns]
    except re.error as error:  # Not checked at declaration, where every job would pay for compiling them.
        say(logging.WARNING, f"ignoring the log patterns of {patch.id}: {error}")
        return []


def _blocks(log: BinaryIO) -> Iterator[tuple[int, str]]:
    """Whole lines without terminal codes, many at a time, with the number of the first."""
    line_number, rest = 1, b""
    while chunk := log.read(BLOCK_SIZE):
        block = rest + chunk
        end = block.rfind(b"\n") + 1
        if len(block) - end > _LONGEST_SYMPTOM:  # A progress bar can fill gigabytes without a newline.
            rest = block[-_LONGEST_SYMPTOM:]
        else:
            block, rest = block[:end], block[end:]
        yield line_number, _plain(block)
        line_number += block.count(b"\n")
    yield line_number, _plain(rest)


def _plain(block: bytes) -> str:
    # NULs are noise: network file systems leave them where two ranks wrote at once.
    text = block.replace(b"\0", b"").decode(errors="replace")
    # No-break spaces come with output that was copied from a notebook in a browser.
    return _TERMINAL_CODES.sub("", text).replace("\r\n", "\n").replace("\xa0", " ")


def _search_lines(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """Like `pattern.search`, but a match never spans lines."""
    match = pattern.search(text)
    while match and "\n" in match[0]:
        line_end = text.index("\n", match.start())
        match = pattern.search(text, match.start(), line_end) or pattern.search(text, line_end + 1)
    return match


def _line_of(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - _SHOWN_AROUND_MATCH) : match.start()]
    after = match.string[match.start() : match.start() + 2 * _SHOWN_AROUND_MATCH]
    return (re.split(r"[\r\n]", before)[-1] + re.split(r"[\r\n]", after)[0]).strip()
