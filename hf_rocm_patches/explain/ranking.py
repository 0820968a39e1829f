"""Which of a job's possible causes to give, and in what order. Causes of one and the same line are rivals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from hf_rocm_patches.engine import Patch
from hf_rocm_patches.explain.first_failure import FirstFailure
from hf_rocm_patches.explain.logs.endings import is_about_waiting
from hf_rocm_patches.explain.match import Match
from hf_rocm_patches.explain.patch_remedies import would_help
from hf_rocm_patches.problems import Problem, Weight
from hf_rocm_patches.problems.catalogue import PROBLEMS

_POSITIONS: dict[object, int] = {problem: number for number, problem in enumerate(PROBLEMS.values())}


def ranked(candidates: list[Match], first: FirstFailure | None, files: Sequence[str]) -> list[Match]:
    matches = _precise_before_vague(candidates)
    proven = _proven_by_a_line_of_their_own(matches)
    matches = _without_consequences(_without_waiting(matches, first), first)
    matches = _without_beaten_rivals(matches, proven)
    return _once_a_file(_in_order(matches, files))


def _precise_before_vague(matches: list[Match]) -> list[Match]:
    precise = {match.place for match in matches if match.weight is not Weight.VAGUE}
    return [match for match in matches if match.weight is not Weight.VAGUE or match.place not in precise]


def _proven_by_a_line_of_their_own(matches: list[Match]) -> set[Patch | Problem]:
    alone = (rivals[0] for rivals in _by_line(matches) if len({match.subject for match in rivals}) == 1)
    return {match.subject for match in alone if match.weight is Weight.ERROR}


def _without_waiting(matches: list[Match], first: FirstFailure | None) -> list[Match]:
    """Where one rank died or never came, the others' timeouts need no cause of their own."""
    if not (first and first.explains_the_waiting):
        return matches
    return [it for it in matches if not (it.weight is Weight.AFTERMATH and is_about_waiting(it.sighting.line))]


def _without_consequences(matches: list[Match], failure: FirstFailure | None) -> list[Match]:
    """A lesser error only follows from a weightier one above it or in another log. An exception is a vague error."""
    firsts = {}
    if failure and failure.how in ("exception", "out-of-memory") and failure.explains_the_waiting:
        firsts[failure.ending.file, Weight.VAGUE] = failure.ending.offset
    for match in matches:
        key, offset = (match.file, match.weight), match.sighting.offset
        firsts[key] = min(offset, firsts.get(key, offset))

    def follows(match: Match) -> bool:
        weightier = ((file, first) for (file, weight), first in firsts.items() if weight < match.weight)
        return any(file != match.file or first < match.sighting.offset for file, first in weightier)

    return [match for match in matches if match.weight in (Weight.ERROR, Weight.WARNING) or not follows(match)]


def _without_beaten_rivals(matches: list[Match], proven: set[Patch | Problem]) -> list[Match]:
    """A cause that the traceback or another line bears out beats its rivals, but for patches, which cost nothing."""
    kept = []
    for rivals in _by_line(matches):
        winners = [match for match in rivals if match.is_certain or match.subject in proven]
        kept += [match for match in rivals if not winners or match in winners or isinstance(match.subject, Patch)]
    return kept


def _in_order(matches: list[Match], files: Sequence[str]) -> list[Match]:
    """Errors come first, as the logs have them, and rivals by likelihood."""
    warned_of = {match.subject for match in matches if match.weight is Weight.WARNING}
    by_likelihood = sorted(matches, key=lambda match: _doubts(match, match.subject in warned_of))
    numbers = {file: number for number, file in enumerate(files)}
    return sorted(by_likelihood, key=lambda match: (match.weight, numbers[match.file], match.sighting.offset))


def _doubts(match: Match, is_warned_of: bool) -> tuple[int, ...]:
    """What speaks against a cause, the gravest first."""
    subject = match.subject
    ruled_out = isinstance(subject, Problem) and subject.conclusive(match.setup) and not subject.detected(match.setup)
    # A patch comes before the problems where its library is in the traceback, and after them otherwise.
    wrong_kind = isinstance(subject, Patch) != match.is_likelier
    out_of_reach = isinstance(subject, Patch) and not would_help(subject)
    return ruled_out, not match.is_likelier, not is_warned_of, wrong_kind, out_of_reach, _POSITIONS.get(subject, 0)


def _once_a_file(matches: list[Match]) -> list[Match]:
    first: dict[tuple[object, str], Match] = {}
    for match in matches:
        first.setdefault((match.subject, match.file), match)
    return list(first.values())


def _by_line(matches: list[Match]) -> Iterable[list[Match]]:
    rivals = defaultdict(list)
    for match in matches:
        rivals[match.place].append(match)
    return rivals.values()
