"""From a job's logs to its causes, in the order in which to try them."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from hf_rocm_patches.engine import Patch
from hf_rocm_patches.explain import patch_symptoms
from hf_rocm_patches.explain.first_failure import FirstFailure, first_failure
from hf_rocm_patches.explain.job_setup import completed, patterns_of_setup, setup_in
from hf_rocm_patches.explain.logs.patterns import pattern_of
from hf_rocm_patches.explain.logs.roster import Roster
from hf_rocm_patches.explain.logs.search import SearchedLog, Sighting, search_log
from hf_rocm_patches.explain.logs.tracebacks import is_called_by_user
from hf_rocm_patches.explain.match import Match
from hf_rocm_patches.explain.ranking import ranked
from hf_rocm_patches.problems import Setup
from hf_rocm_patches.problems.catalogue import PROBLEMS
from hf_rocm_patches.problems.common.messages import Message


class Explanation(NamedTuple):
    first_failure: FirstFailure | None
    matches: list[Match]
    empty_files: list[str]
    lacks_sign: bool
    """Whether a log has a known message, and nothing shows what GPU the job had."""


def explain_logs(
    logs: Iterable[tuple[str, BinaryIO]], patches: Iterable[Patch], *, in_job: bool = False
) -> Explanation:
    """`logs` are the names and contents of one job's logs. Each is read to its end before the next is asked for."""
    symptoms = {patch: patch_symptoms.patterns_of(patch) for patch in patches}
    libraries = {"triton", "vllm", *(patch.subject.name for patch in symptoms)}
    wanted = [pattern for patterns in symptoms.values() for pattern in patterns]
    wanted += [pattern_of(message.wording) for message in _messages()]
    signs, roster = patterns_of_setup(libraries), Roster()
    searched = [search_log(name, log, wanted, signs, roster) for name, log in logs]
    files = [log.name for log in searched]
    first = first_failure(roster, files)
    candidates: list[Match] = []
    lacks_sign = False
    for log, setup in _with_setups(searched, libraries, in_job):
        lacks_sign = lacks_sign or not (setup.amd or setup.nvidia)
        candidates += _problems_in(log, setup)
        for patch, patterns in symptoms.items():
            candidates += patch_symptoms.matches_of(patch, patterns, log, setup)
    matches = ranked(candidates, first, files)
    return Explanation(first, matches, [log.name for log in searched if log.is_empty], lacks_sign)


def _messages() -> Iterator[Message]:
    return (message for problem in PROBLEMS.values() for message in problem.messages)


def _with_setups(logs: list[SearchedLog], libraries: set[str], in_job: bool) -> Iterator[tuple[SearchedLog, Setup]]:
    """The logs that have a message. Often only one rank prints the GPU, so the others count unless they disagree."""
    if telling := [log for log in logs if log.sightings]:
        here, shared = Setup.here(is_the_job=in_job), _logged_setup(logs, libraries)
        for log in telling:
            own = _logged_setup([log], libraries) if shared.amd and shared.nvidia else shared
            yield log, completed(own if own.amd or own.nvidia else shared, here)


def _logged_setup(logs: Sequence[SearchedLog], libraries: set[str]) -> Setup:
    """A message that only ROCm prints is a sign too."""
    setup = setup_in(logs, libraries)
    of_rocm = (any(_printed(message, log)) for message in _messages() if not message.is_generic for log in logs)
    return dataclasses.replace(setup, amd=setup.amd or any(of_rocm))


def _printed(message: Message, log: SearchedLog) -> Iterator[Sighting]:
    for sighting in log.sightings.get(pattern_of(message.wording), ()):
        if sighting.in_source or any(words in sighting.line for words in message.unless):
            continue
        if message.misuse_of and is_called_by_user(message.misuse_of, sighting.frames):
            continue
        if not message.frame or sighting.runs_through(message.frame):
            yield sighting


def _problems_in(log: SearchedLog, setup: Setup) -> Iterator[Match]:
    if setup.has_only_nvidia:
        return
    for problem in PROBLEMS.values():
        for message in problem.messages:
            for sighting in _printed(message, log):
                if (setup.points_to_rocm or not message.is_generic) and problem.applies(setup) and message.only(setup):
                    is_likelier = problem.likelier(setup) or bool(problem.detected(setup))
                    yield Match(problem, log.name, sighting, setup, message.weight, bool(message.frame), is_likelier)
