"""Which process of a job failed first, and how. The others mostly only wait for it, and are then ended."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hf_rocm_patches.explain.logs.endings import SRUN, Ending, Kind
from hf_rocm_patches.explain.logs.roster import Roster

How = Literal["exception", "signal", "out-of-memory", "absent", "timeout"]
_HOW: dict[Kind, How] = {
    **dict.fromkeys((Kind.RAISED, Kind.LOGGED, Kind.LOST_PEER), "exception"),
    **dict.fromkeys((Kind.CRASHED, Kind.STOPPED, Kind.TERMINATED), "signal"),
    Kind.OUT_OF_MEMORY: "out-of-memory",
    **dict.fromkeys((Kind.MISSED, Kind.NODE_FAILED), "absent"),
    Kind.TIMED_OUT: "timeout",
}
# What a launcher says of a process that has ended so.
_REPORTED_AS = {
    **dict.fromkeys((Kind.RAISED, Kind.LOGGED, Kind.EXITED), (Kind.EXITED,)),
    **dict.fromkeys((Kind.CRASHED, Kind.STOPPED), (Kind.CRASHED, Kind.STOPPED)),
    Kind.OUT_OF_MEMORY: (Kind.OUT_OF_MEMORY, Kind.STOPPED, Kind.EXITED),
}
_WAITING = (Kind.TIMED_OUT, Kind.LOST_PEER)


class FirstFailure(NamedTuple):
    ending: Ending
    how: How | None
    """None where the log has only its exit status."""
    stack: Sequence[str]
    """Its innermost frames, where faulthandler printed them."""

    @property
    def explains_the_waiting(self) -> bool:
        return self.ending.kind not in _WAITING


def first_failure(roster: Roster, files: Sequence[str]) -> FirstFailure | None:
    numbers = {file: number for number, file in enumerate(files)}
    endings = sorted(roster.endings.values(), key=lambda it: (it.is_later, numbers[it.file], it.offset))
    tasks_are_ranks, owners = _tasks_are_ranks(roster), _owners(roster, files)
    endings = [it._replace(rank=_either(it.rank, owners.get(it.file))) for it in endings]
    if tasks_are_ranks:
        endings = [it._replace(rank=_either(it.rank, it.task), task=_either(it.task, it.rank)) for it in endings]
    waiting = [it for it in endings if it.kind in _WAITING]
    began: dict[int | None, Ending] = {it.rank: it for it in reversed(waiting) if it.rank is not None}
    suspects = [it for it in endings if it.kind not in _WAITING and not _follows(it, began.get(it.rank))]
    first = (
        _of_its_own(_not_cancelled(suspects), waiting)
        or next((it for it in suspects if it.kind is Kind.MISSED), None)
        or _only_one_not_waiting(waiting, {it.rank for it in waiting} - {None}, _size(roster, tasks_are_ranks))
        or next(iter(waiting), None)
        or next((it for it in endings if it.kind is Kind.TERMINATED), None)
    )
    if first is None:
        return None
    first = _identified(_or_its_traceback(first, suspects), suspects, endings)
    if first.detail == "SIGKILL" and any(it.kind is Kind.OUT_OF_MEMORY for it in endings):
        first = first._replace(kind=Kind.OUT_OF_MEMORY)
    task = _either(first.task, first.rank) if tasks_are_ranks else first.task
    first = first._replace(task=task, host=first.host or (None if task is None else roster.hosts.get(task)))
    is_launcher_s_error = first.kind is Kind.TERMINATED and not first.detail
    how = "exception" if is_launcher_s_error else _HOW.get(first.kind)
    return FirstFailure(first, how, _stack(first, endings, roster, tasks_are_ranks, owners))


def _follows(ending: Ending, waiting: Ending | None) -> bool:
    """A rank that has raised an exception can still time out, as it hangs on its way out."""
    if waiting is None:
        return False
    return ending.kind is Kind.MISSED or ending.file != waiting.file or ending.offset > waiting.offset


def _tasks_are_ranks(roster: Roster) -> bool:
    """Lines show it that have both numbers. Without labels, so does there being as many of the one as of the other."""
    both = [(task, rank) for task, rank in roster.pairs if task is not None and rank is not None]
    if any(task != rank for task, rank in both):
        return False
    last_task, last_rank = (max((pair[side] or 0 for pair in roster.pairs), default=0) for side in (0, 1))
    return any(task for task, _ in both) or (last_task == last_rank > 0 and not roster.has_launcher)


def _owners(roster: Roster, files: Sequence[str]) -> dict[str, int]:
    """Each file's rank, among those that are named alike, where the number is the rank wherever that shows."""
    alike: dict[str, dict[str, int]] = defaultdict(dict)
    for file in files:
        if name := re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", file):
            alike[name[1] + name[3]][file] = int(name[2])
    owners: dict[str, int] = {}
    for numbers in alike.values():
        agree = [ranks == {numbers[file]} for file in numbers if (ranks := roster.ranks_in[file] - {None})]
        if len(agree) > 1 and all(agree):
            owners |= numbers
    return owners


def _size(roster: Roster, tasks_are_ranks: bool) -> int:
    numbers = (_either(rank, task) if tasks_are_ranks else rank for task, rank in roster.pairs)
    return max([roster.stated_size, *(number + 1 for number in numbers if number is not None)])


def _not_cancelled(suspects: list[Ending]) -> list[Ending]:
    """srun reports a cancelled job's tasks as failed. What processes say counts: a requeued job may share the log."""
    cancelled = {it.file: it.offset for it in suspects if " CANCELLED AT " in it.line}
    ended = [it for it in suspects if it.kind in (Kind.STOPPED, Kind.EXITED) and SRUN.search(it.line)]
    results = {it for it in ended if it.offset > cancelled.get(it.file, it.offset)}
    return [it for it in suspects if it not in results]


def _of_its_own(suspects: list[Ending], waiting: list[Ending]) -> Ending | None:
    """The first that is no result of another's failure."""
    firsts = {(it.kind, it.file): it.offset for it in reversed(waiting)}
    for ending in suspects:
        is_known = ending.rank is not None
        # A rank's or a node's own file would show that it had waited. srun's file would not.
        counts_elsewhere = not is_known or bool(SRUN.search(ending.line))
        before = {
            kind
            for (kind, file), offset in firsts.items()
            if (offset < ending.offset if file == ending.file else counts_elsewhere)
        }
        if ending.kind in (Kind.CRASHED, Kind.OUT_OF_MEMORY, Kind.NODE_FAILED):
            return ending
        if ending.kind is Kind.RAISED and (is_known or (Kind.TIMED_OUT, ending.file) not in firsts or not before):
            return ending
        # torch aborts a rank that has timed out. But peers notice a death before its launcher reports it.
        if ending.kind in (Kind.STOPPED, Kind.EXITED) and (not before or (is_known and Kind.TIMED_OUT not in before)):
            return ending
    return None


def _only_one_not_waiting(waiting: list[Ending], ranks: set[int | None], size: int) -> Ending | None:
    if not ranks or len(others := [rank for rank in range(size) if rank not in ranks]) != 1:
        return None
    return waiting[0]._replace(kind=Kind.MISSED, rank=others[0], task=None, host=None)


def _or_its_traceback(first: Ending, suspects: list[Ending]) -> Ending:
    """A traceback was not got over after all, where its process then exited or stayed away."""
    if first.kind not in (Kind.EXITED, Kind.MISSED):
        return first
    logged = [it for it in suspects if it.kind is Kind.LOGGED]
    nameless = [it for it in logged if first.kind is Kind.EXITED and (it.rank, it.task) == (None, first.task)]
    return next((it for it in logged if it.rank == first.rank is not None), nameless[-1] if nameless else first)


def _identified(first: Ending, suspects: list[Ending], endings: list[Ending]) -> Ending:
    """The process itself seldom says which it is. Its launcher does."""
    if first.rank is not None:
        reports = [it for it in endings if it.rank == first.rank and (it.host or it.task is not None)]
    else:
        reports = [it for it in suspects if it.host and it.kind in _REPORTED_AS.get(first.kind, ())]
        reports = [it for it in reports if first.task in (None, it.task) and _node(first) in ("", _node(it))]
    report = min(reports, key=lambda it: (it.rank is None, not it.host, it.kind is not first.kind), default=first)
    return first._replace(rank=report.rank, task=_either(first.task, report.task), host=first.host or report.host)


def _node(ending: Ending) -> str:
    return (ending.host or "").partition(".")[0]


def _stack(
    first: Ending, endings: list[Ending], roster: Roster, tasks_are_ranks: bool, owners: dict[str, int]
) -> Sequence[str]:
    """Of nameless stacks, a crash has the first. A hung rank has the odd one among those that torchrun ended."""
    ended_in = {(it.file, it.task) for it in endings if it.kind is Kind.TERMINATED and it.rank == first.rank}
    for (file, task, rank), stacks in roster.stacks.items():
        whose = _either(rank, _either(task if tasks_are_ranks else None, owners.get(file)))
        if whose is not None:
            if whose == first.rank:
                return stacks[0]
        elif "Fatal Python error" in first.line and file == first.file and task in (None, first.task):
            return stacks[0]
        elif first.kind is Kind.MISSED and (file, task) in ended_in:
            odd = [stack for stack in stacks if stacks.count(stack) == 1]
            return odd[0] if len(odd) == 1 else ()
    return ()


def _either(number: int | None, other: int | None) -> int | None:
    return other if number is None else number
