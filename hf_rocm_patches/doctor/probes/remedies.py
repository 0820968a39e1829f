"""Trying the catalogue's remedies that are only variables on the probes that failed."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence

from hf_rocm_patches.doctor.probes.bench import SCRATCH_VARIABLES, Bench
from hf_rocm_patches.doctor.probes.results import START, ProbeResult, kind_of
from hf_rocm_patches.hardware import is_rocm_available, torch_build, visible_gpus
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL
from hf_rocm_patches.hardware.kernels import has_kernels
from hf_rocm_patches.hardware.overrides import OVERRIDE
from hf_rocm_patches.hardware.system import is_capture
from hf_rocm_patches.problems import Remedy, Setup
from hf_rocm_patches.problems.catalogue import PROBLEMS

Variables = tuple[tuple[str, str], ...]


def with_remedies(bench: Bench, gpus: Sequence[int], results: Sequence[ProbeResult]) -> Iterator[ProbeResult]:
    """Those of `results` that passed with some variables, and that failed once more without them."""
    uncured = {result.id: result for result in results}
    trials: dict[Variables, list[str]] = {}
    for result in results:
        for variables in _candidates(bench, gpus, result):
            trials.setdefault(variables, []).append(result.id)
        if result.stops_the_rest and result.gpu is not None:
            break  # The others did not run.
    for variables, ids in trials.items():
        trial = list(bench.run(gpus, [name for name in ids if name in uncured], dict(variables)))
        if EXPERIMENTAL in dict(variables) and (failures := [result for result in trial if result.failed]):
            for failure in failures:  # The variable turns on every back end, so one that is wrong rules it out.
                first = uncured[failure.id]
                yield dataclasses.replace(first, detail=f"{first.detail}; with {EXPERIMENTAL}=1: {failure.detail}")
            continue
        passed = [result.id for result in trial if _passed(result)]
        for control in bench.run(gpus, passed):  # A failure that comes and goes would make any variable look good.
            first = uncured.pop(control.id)
            if _passed(control):
                yield dataclasses.replace(first, detail=f"{first.detail}; it passed when run again, unchanged")
            else:
                cure = dict(variables)
                yield dataclasses.replace(first, remedy=Remedy(variables=cure).for_shell(), cure=cure)


def variable_remedies(probe: str, architecture: str | None) -> dict[str, Mapping[str, str]]:
    """By problem, the variables that alone may cure this probe on this GPU, the likeliest first."""
    names = frozenset([architecture] if architecture else [])
    here = dataclasses.replace(Setup.here(), architectures=names, override=None)
    problems = (it for it in PROBLEMS.values() if kind_of(probe) in it.probes and it.applies(here))
    return {it.id: variables for it in problems if (variables := it.usual_remedy(here).variables)}


def _passed(result: ProbeResult) -> bool:
    return result.result == "pass" and (result.id != START or result.gpu is not None)


def _candidates(bench: Bench, gpus: Sequence[int], result: ProbeResult) -> list[Variables]:
    # torch keeps these kernels behind a switch on some GPUs, and without it only refuses them.
    withheld = result.id in ("attention-flash", "attention-efficient") and result.result == "skip"
    if not (result.failed or (withheld and is_rocm_available())) or torch_build() is None:
        return []
    architectures = [_native_architecture(bench, gpu) for gpu in gpus]
    first, *others = (list(variable_remedies(result.id, name).values()) for name in architectures)
    return [
        tuple(variables.items())
        for variables in first
        if all(variables in suited for suited in others)
        if not variables.items() <= os.environ.items() and variables.keys().isdisjoint(SCRATCH_VARIABLES)
        if not withheld or EXPERIMENTAL in variables
        if OVERRIDE not in variables or _may_override(bench, architectures[0])
    ]


def _may_override(bench: Bench, architecture: str | None) -> bool:
    """It renames every GPU, and code for the wrong one can take the driver down."""
    natives = {gpu.native_arch for gpu in visible_gpus() or []}  # Empty on Windows and under WSL.
    foreign = is_capture() and bench.architectures  # The capture's GPUs are not the ones that would run it.
    return natives == {architecture} and not has_kernels(architecture) and not foreign


def _native_architecture(bench: Bench, gpu: int) -> str | None:
    """sysfs knows what an override hides from torch, and knows it even where torch cannot start."""
    listed = (visible_gpus() or [])[gpu : gpu + 1]
    reported = bench.architectures[gpu : gpu + 1]
    if listed and reported in ([], [listed[0].arch]):
        return listed[0].native_arch
    return reported[0] if reported and not any(name.startswith(OVERRIDE) for name in os.environ) else None
