"""Finding messages and signs in a job's log, in constant memory."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from hf_rocm_patches.explain.logs.needs import Block
from hf_rocm_patches.explain.logs.patterns import Pattern
from hf_rocm_patches.explain.logs.roster import Roster
from hf_rocm_patches.explain.logs.text import blocks
from hf_rocm_patches.explain.logs.tracebacks import REACH, Frame, frames_above, quotes_source

# Every rank and every step may repeat a message, so only its first and last few in a block are looked at.
_FEW = 8
_MOST_COUNTED = 4096
_MOST_KEPT = 32
_SHOWN_AROUND_MATCH = 200


class Sighting(NamedTuple):
    line_number: int
    line: str
    frames: tuple[Frame, ...]
    in_source: bool
    offset: int
    """Where its line starts in the log. Unlike `line_number`, it tells apart lines that end in a carriage return."""

    def runs_through(self, module: str) -> bool:
        return any(frame.is_in(module) for frame in self.frames)


@dataclass
class SearchedLog:
    name: str
    is_empty: bool = True
    sightings: dict[Pattern, list[Sighting]] = field(default_factory=dict)
    """Of each message, the first under each different traceback."""
    signs: dict[Pattern, set[str]] = field(default_factory=dict)
    """Of each sign that is there, what its group captured."""


def search_log(
    name: str, log: BinaryIO, messages: Iterable[Pattern], signs: Iterable[Pattern] = (), roster: Roster | None = None
) -> SearchedLog:
    found, earlier, offset = SearchedLog(name), "", 0
    messages, signs = set(messages), set(signs)
    counts = Counter[Pattern]()
    for first_line, text in blocks(log):
        found.is_empty = found.is_empty and not text.strip()
        block = Block(text.replace("\r", "\n"))
        if roster:
            roster.read(name, block, earlier, first_line, offset, text)
        for pattern in [pattern for pattern in messages if block.may_match(pattern.needs)]:
            starts = list(itertools.islice(_starts(pattern, pattern.text_in(block)), _MOST_COUNTED))
            counts[pattern] += len(starts)
            line_number = first_line
            for previous, start in itertools.pairwise([0, *starts[:_FEW], *starts[_FEW:][-_FEW:]]):
                line_number += text.count("\n", previous, start)
                sighting = _sighting(earlier, block.text, start, line_number, offset)
                _keep(found.sightings.setdefault(pattern, []), sighting)
            if counts[pattern] >= _MOST_COUNTED or len(found.sightings.get(pattern, ())) >= _MOST_KEPT:
                messages.remove(pattern)
        for pattern in [pattern for pattern in signs if block.may_match(pattern.needs)]:
            if captured := _captured(pattern, pattern.text_in(block)):
                values = found.signs.setdefault(pattern, set())
                values.update(captured)
                if not pattern.regex.groups or len(values) >= _MOST_KEPT:
                    signs.remove(pattern)
        earlier, offset = (earlier + block.text[-REACH:])[-REACH:], offset + len(text)
    return found


def _captured(sign: Pattern, text: str) -> list[str]:
    if sign.regex.groups:
        return list(dict.fromkeys(sign.regex.findall(text)))[:_MOST_KEPT]
    return [found[0]] if (found := sign.regex.search(text)) else []


def _starts(pattern: Pattern, text: str) -> Iterator[int]:
    """Where the matches start, one a line. A patch's pattern never spans lines; a wording may have been wrapped."""
    position = 0
    while position < len(text) and (match := pattern.regex.search(text, position)):
        line_end = text.find("\n", match.start()) % (len(text) + 1)
        if pattern.lowered or match.end() <= line_end or (match := pattern.regex.search(text, match.start(), line_end)):
            yield match.start()
        position = line_end + 1


def _sighting(earlier: str, text: str, start: int, line_number: int, offset: int) -> Sighting:
    above = (earlier + text[max(0, start - REACH) : start])[-REACH:]
    before = text[max(0, start - _SHOWN_AROUND_MATCH) : start].rpartition("\n")[2]
    after = text[start : start + 2 * _SHOWN_AROUND_MATCH].partition("\n")[0]
    line_start = offset + text.rfind("\n", 0, start) + 1
    return Sighting(line_number, (before + after).strip(), frames_above(above), quotes_source(before), line_start)


def _keep(kept: list[Sighting], new: Sighting) -> None:
    def context(sighting: Sighting) -> object:
        return sighting.in_source, [(frame.path.split()[-1:], frame.function) for frame in sighting.frames]

    if context(new) not in map(context, kept):
        kept.append(new)
