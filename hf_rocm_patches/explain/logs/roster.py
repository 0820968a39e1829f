"""Who is in a job's logs, and how each process ended, gathered a block at a time in bounded memory."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import cache
from itertools import takewhile

from hf_rocm_patches.explain.logs.endings import SRUN, WATCHDOG_LOST_PEER, Ending, Kind, ending_in, prefix_of
from hf_rocm_patches.explain.logs.needs import Block
from hf_rocm_patches.explain.logs.patterns import Pattern
from hf_rocm_patches.explain.logs.tracebacks import REACH

_TRACEBACK = Pattern(r"Traceback \(most recent call last\): *$", lowered=False)
_STACK = Pattern(r"Current thread 0x", lowered=False)
_ERROR = Pattern(r"Error(?<=\wError)(?::| *$)", lowered=False)
# Each has a rare word, so that most blocks need no pass for it.
_OTHERS = [
    Pattern(source, lowered=False)
    for source in (
        *("srun: error: ", r"Detected \d+ oom.kill event", " CANCELLED AT ", " exited on signal ", "exitcode *: "),
        *("Watchdog caught", "watchdog got stuck", "Fatal Python error: ", "Memory access fault by GPU"),
        *("Segmentation fault", r" \(core dumped\)", r"Killed(?: *$|  )", "hf_rocm_patches: .* not come"),
        *("exits with return code", r"\] Caught signal ", WATCHDOG_LOST_PEER),
    )
]
_LAUNCHER = Pattern(r"torch.distributed.elastic")
_SIZES = [Pattern(r"nranks ([0-9]{1,6})\b"), Pattern(r"world(?:_| )size['\"]? ?[=:] ?([0-9]{1,6})\b")]
_PROGRESS = re.compile(r"loss['\"]?(?:: |=| )['\"]?\d")
_TRAINER_S_BAR = re.compile(r"\n *\d+%\|")  # Those of loading have a title.
_LABEL = re.compile(r" *\d+: ")
_NUMBERS = re.compile(r"\n( *\d+: (?:\[\w+\]:)*|(?:\[\w+\]:)+)")
_RCCL_HOST = re.compile(r"\n *([0-9]{1,6}): ([\w.-]+):\d+:\d+ \[\d+\] NCCL ")
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')
# A log may repeat a line without end. Of each process's, the first few are read, and the last of each block.
_FEW, _LAST, _MOST_IN_VAIN = 8, 2, 256
_MOST_KEPT, _MOST_STACKS, _LONGEST = 1 << 17, 64, 600


class Roster:
    def __init__(self) -> None:
        self.endings: dict[tuple[object, ...], Ending] = {}
        """Each process's first of each kind. Of the tracebacks that may have been caught, its last."""
        self.stacks: dict[tuple[str, int | None, int | None], list[tuple[str, ...]]] = {}
        """The innermost frames of those that faulthandler printed, by file, task and rank."""
        self.hosts: dict[int, str] = {}
        """By task."""
        self.pairs: set[tuple[int | None, int | None]] = set()
        """The task and the rank that a line was seen to have."""
        self.ranks_in: dict[str, set[int | None]] = defaultdict(set)
        """By file, those whose end is told there."""
        self.stated_size = 0
        self.has_launcher = False
        """Whether torchrun started the ranks."""
        self._seen = Counter[tuple[str, ...]]()

    def read(self, file: str, block: Block, earlier: str, first_line: int, offset: int, numbered: str) -> None:
        """`earlier` is the text before the block, and `numbered` the block with only the line ends that count."""
        text = block.text
        if not offset:  # Every rank says something as it starts.
            self._read_prefixes(block)
        self.has_launcher = self.has_launcher or bool(_found(_LAUNCHER, block))
        self.stated_size = max([self.stated_size, *(int(size) for sign in _SIZES for size in _found(sign, block))])
        starts = {start for pattern in (_ERROR, *_OTHERS) for start in self._lines_with(pattern, file, block)}
        starts.update(filter(None, (_end_of_traceback(text, it) for it in self._lines_with(_TRACEBACK, file, block))))
        line_number, previous = first_line, 0
        for start in sorted(starts):
            line_number, previous = line_number + numbered.count("\n", previous, start), start
            line = _label_before_bar(numbered, start) + _line_at(text, start)
            above = text[start - REACH : start] if start > REACH else earlier + text[:start]
            if ending := ending_in(line, above):
                self._keep(ending._replace(file=file, line_number=line_number, offset=offset + start, line=line))
        for start in sorted(set(self._lines_with(_STACK, file, block))):
            self._read_stack(file, text[start : start + REACH].split("\n"))
        self._forget_what_was_got_over(file, text, offset)

    def _forget_what_was_got_over(self, file: str, text: str, offset: int) -> None:
        """Where training goes on, a rank was only late, and a traceback only logged."""

        @cache
        def last(sign: re.Pattern[str]) -> int:
            return max((offset + step.start() for step in sign.finditer(text)), default=-1)

        for key, ending in [item for item in self.endings.items() if item[1].file == file]:
            end, may_be_caught = ending.offset + len(ending.line), ending.kind is Kind.RAISED and ending.rank is None
            if ending.kind is Kind.MISSED and end < max(last(_PROGRESS), last(_TRAINER_S_BAR)):
                del self.endings[key]
            elif (ending.kind is Kind.LOGGED or may_be_caught) and end < last(_PROGRESS):
                del self.endings[key]
                if may_be_caught:  # Or the steps are the last that other ranks had in their buffers.
                    self._keep(ending._replace(kind=Kind.LOGGED))

    def _lines_with(self, pattern: Pattern, file: str, block: Block) -> Iterator[int]:
        """Where they start, without most of the repeats."""
        if not block.may_match(pattern.needs):
            return
        text, in_vain, by_line = block.text, 0, pattern in _OTHERS
        last = deque[re.Match[str]](maxlen=_LAST)
        for hit in pattern.regex.finditer(text):
            last.append(hit)
            prefix = prefix_of(text, start := _start_of_line(text, hit))
            name = text[start : hit.start()].rpartition(" ")[2][-20:]
            words = _line_at(text, start)[:200] if by_line and prefix.rank is None else name
            self._seen[key := (file, pattern.source, prefix.text, words)] += 1
            in_vain = 0 if self._seen[key] <= _FEW else in_vain + 1
            if not in_vain:
                yield start
            elif in_vain > _MOST_IN_VAIN:
                last.extend(pattern.regex.finditer(text, len(text) - REACH))
                break
        if len(self._seen) > _MOST_KEPT:
            self._seen.clear()
        yield from (_start_of_line(text, hit) for hit in last)

    def _keep(self, ending: Ending) -> None:
        key = (ending.kind, ending.file, ending.task, ending.rank, ending.host, ending.detail)
        if len(self.endings) < _MOST_KEPT and (ending.kind is Kind.LOGGED or key not in self.endings):
            self.endings[key] = ending
            self.pairs.add((ending.task, ending.rank))
            self.ranks_in[ending.file].add(ending.rank)
            if srun := SRUN.search(ending.line):
                self._read_tasks(srun["tasks"], ending.host)
            elif ending.host and ending.task is not None:
                self.hosts[ending.task] = ending.host

    def _read_tasks(self, listed: str, host: str | None) -> None:
        for first, last in re.findall(r"\b([0-9]{1,6})(?:-([0-9]{1,6}))?\b", listed):
            self.pairs.add((int(last or first), None))
            self.hosts |= dict.fromkeys(range(int(first), int(last or first) + 1)[:1024], host) if host else {}

    def _read_prefixes(self, block: Block) -> None:
        starts = set(_NUMBERS.findall("\n" + block.text[: 1 << 19]))
        self.pairs.update(prefix_of(start)[1:] for start in starts)
        self.hosts |= {int(task): host for task, host in _RCCL_HOST.findall(block.text, 0, 1 << 19)}

    def _read_stack(self, file: str, lines: list[str]) -> None:
        prefix, task, rank = prefix_of(lines[0])
        own = [_FRAME.search(line[:_LONGEST]) for line in lines[1:] if line.startswith(prefix)][:4]
        frames = ["{}:{} in {}".format(*frame.groups()) for frame in takewhile(bool, own) if frame]
        if frames and len(self.stacks) < _MOST_KEPT:
            stacks = self.stacks.setdefault((file, task, rank), [])
            stacks += [tuple(frames)] if len(stacks) < _MOST_STACKS else []


def _found(pattern: Pattern, block: Block) -> set[str]:
    return set(pattern.regex.findall(block.lowered)) if block.may_match(pattern.needs) else set()


def _start_of_line(text: str, hit: re.Match[str]) -> int:
    earliest = max(0, hit.start() - _LONGEST)
    return text.rfind("\n", earliest, hit.start()) + 1 or earliest


def _label_before_bar(numbered: str, start: int) -> str:
    """A progress bar's carriage returns part Slurm's label from what the process prints next."""
    label = numbered[start - 1 : start] == "\r" and _LABEL.match(numbered, numbered.rfind("\n", 0, start) + 1)
    return label[0] if label and not _LABEL.match(numbered, start) else ""


def _line_at(text: str, start: int) -> str:
    return text[start : start + 2 * _LONGEST].partition("\n")[0]


def _end_of_traceback(text: str, start: int) -> int | None:
    """Where its exception stands, whatever that is called: on the process's next line that is not indented."""
    prefix, limit = "\n" + _line_at(text, start).rpartition("Traceback")[0], start + REACH
    while start := text.find(prefix, start, limit) + 1:
        if not text.startswith(" ", start + len(prefix) - 1):
            return start
    return None
