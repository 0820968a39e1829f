"""Which of the variables that cured a probe are safe to keep, and judging the machine with or without them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hf_rocm_patches.doctor.probes import ProbeResult
from hf_rocm_patches.doctor.probes.results import ALL_REDUCE, kind_of
from hf_rocm_patches.engine import State
from hf_rocm_patches.engine.ids import DISABLE, with_added
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import architecture_named, visible_gpus
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL, reported_wrong
from hf_rocm_patches.hardware.machine import worth_using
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


def find_fixes(probe: Callable[[], list[ProbeResult]], rerun: Rerun) -> tuple[list[ProbeResult], list[Choice]]:
    """Without the earlier fixes, so that a cure which is no longer needed is not kept."""
    with _with_variables({DISABLE: with_added(DISABLE, PATCH_ID)}):
        results = probe()
        choices = list(choose_fixes(results, rerun))
        kept = [choice for choice in choices if not choice.why_not_saved]
        cured = [result for result in results if result.cure in [choice.fix.variables for choice in kept]]
        if any(result.stops_the_rest for result in cured):  # Only now can that GPU's other probes run.
            with _with_variables({name: value for choice in kept for name, value in choice.fix.variables.items()}):
                results = probe()
                choices = kept + list(choose_fixes(results, rerun))
            told = {(result.id, result.gpu) for result in cured}
            results = cured + [result for result in results if result.failed or (result.id, result.gpu) not in told]
    return results, choices


def choose_fixes(results: Sequence[ProbeResult], rerun: Rerun) -> Iterator[Choice]:
    """Each is tried on every probe and GPU, beside those chosen before it: a cure for one may break another."""
    cures: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for result in results:
        if result.cure:
            cures.setdefault(tuple(result.cure.items()), []).append(result.id)
    chosen: dict[str, str] = {}
    for variables, probes in cures.items():
        fix = Fix.found_here(dict(variables), list(dict.fromkeys(probes)))
        why_not = _objection(fix, results) or _harm(fix, results, rerun(chosen | fix.variables))
        if not why_not:
            chosen |= fix.variables
        yield Choice(fix, why_not)


def _objection(fix: Fix, results: Sequence[ProbeResult]) -> str | None:
    if fix.overruled:
        return f"your own {fix.overruled[0]} would win, so change that"
    if not can_be_saved(fix.variables):
        return "it is not one that this package may set in a job"
    if _is_for_idle_graphics(fix, results):
        return "the graphics card may not need it. Show the probes only the GPUs that you use, with HIP_VISIBLE_DEVICES"
    if EXPERIMENTAL in fix.variables:
        overridden = [gpu.arch for gpu in visible_gpus() or () if gpu.native_arch in fix.architectures]
        for gpu in filter(None, map(architecture_named, [*fix.architectures, *overridden])):
            if report := reported_wrong(gpu):
                return f"these kernels are reported to give wrong results on {gpu.name}: {report}"
    return None


def _is_for_idle_graphics(fix: Fix, results: Sequence[ProbeResult]) -> bool:
    """Whether a Ryzen's own graphics, beside a card, had a part in every failure that it cured."""
    gpus = visible_gpus() or []
    idle = {index for index, gpu in enumerate(gpus) if gpu.native_arch not in worth_using(gpus)}
    idle_ranks = idle - {result.gpu for result in results if result.stops_the_rest}
    cured = (result for result in results if result.cure == fix.variables)
    return all(idle_ranks if result.id == ALL_REDUCE else result.gpu in idle for result in cured)


def _harm(fix: Fix, before: Sequence[ProbeResult], after: Sequence[ProbeResult]) -> str | None:
    """A failure that it should have cured, or that is new."""
    known = {(result.id, result.gpu) for result in before if result.failed and result.cure != fix.variables}
    untried = {result.gpu for result in before if result.stops_the_rest}
    for result in after:
        is_excused = (result.id, result.gpu) in known or (untried & {result.gpu, None} and result.id not in fix.probes)
        if result.failed and (not is_excused or (EXPERIMENTAL in fix.variables and kind_of(result.id) == "attention")):
            return f"with it, {result.line}"
    return None
