"""Which of the variables that cured a probe are safe to keep, and judging the machine with or without them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hf_rocm_patches.doctor.probes import ProbeResult
from hf_rocm_patches.doctor.probes.results import kind_of
from hf_rocm_patches.engine import State
from hf_rocm_patches.engine.ids import DISABLE
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import architecture_named
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL, reported_wrong
from hf_rocm_patches.problems.common.saved_fixes import (
    Fix,
    UnusableFileError,
    can_be_saved,
    read_fixes,
    variables_to_set,
)

PATCH_ID = "saved-fixes"
Rerun = Callable[[Mapping[str, str]], list[ProbeResult]]
"""Runs every probe with these variables."""


class Choice(NamedTuple):
    fix: Fix
    why_not_saved: str | None

    def as_json(self) -> dict[str, object]:
        return {**self.fix._asdict(), "saved": not self.why_not_saved, "reason": self.why_not_saved}


def saved_fixes_on() -> contextlib.AbstractContextManager[None]:
    """Gives this process the variables that a job would get."""
    variables = {}
    if registry().status_of(registry().patches[PATCH_ID]).state is State.READY:
        with contextlib.suppress(UnusableFileError):  # `status` and the job warn of it.
            variables = variables_to_set(read_fixes())
    return _with_variables(variables)


def saved_fixes_off() -> contextlib.AbstractContextManager[None]:
    """For the probes, so that a cure which is no longer needed is not kept."""
    return _with_variables({DISABLE: f"{os.environ.get(DISABLE, '')},{PATCH_ID}"})


@contextlib.contextmanager
def _with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def choose_fixes(results: Sequence[ProbeResult], rerun: Rerun) -> Iterator[Choice]:
    """Each is tried on every probe and GPU, beside those chosen before it: a cure for one may break another."""
    cures: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for result in results:
        if result.cure:
            cures.setdefault(tuple(result.cure.items()), []).append(result.id)
    chosen: dict[str, str] = {}
    for variables, probes in cures.items():
        fix = Fix.found_here(dict(variables), list(dict.fromkeys(probes)))
        why_not = _objection(fix) or _harm(fix, results, rerun(chosen | fix.variables))
        if not why_not:
            chosen |= fix.variables
        yield Choice(fix, why_not)


def _objection(fix: Fix) -> str | None:
    if fix.overruled:
        return f"your own {fix.overruled[0]} would win, so change that"
    if not can_be_saved(fix.variables):
        return "it is not one that this package may set in a job"
    if EXPERIMENTAL in fix.variables:
        for gpu in filter(None, map(architecture_named, fix.architectures)):
            if report := reported_wrong(gpu):
                return f"these kernels are reported to give wrong results on {gpu.name}: {report}"
    return None


def _harm(fix: Fix, before: Sequence[ProbeResult], after: Sequence[ProbeResult]) -> str | None:
    """A failure that it should have cured, or that is new."""
    known = {(result.id, result.gpu) for result in before if result.failed and result.cure != fix.variables}
    untried = {result.gpu for result in before if result.stops_the_rest}
    for result in after:
        is_excused = (result.id, result.gpu) in known or (untried & {result.gpu, None} and result.id not in fix.probes)
        if result.failed and (not is_excused or (EXPERIMENTAL in fix.variables and kind_of(result.id) == "attention")):
            return f"with it, {result.line}"
    return None
