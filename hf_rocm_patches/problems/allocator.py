"""torch's option `expandable_segments`."""

import os
import re
from collections.abc import Iterator

from hf_rocm_patches.hardware.machine import working_architectures
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Sign,
    always,
    confirmed,
    documented,
    generic,
    rocm,
    setting,
)
from hf_rocm_patches.problems.common.shared_messages import illegal_access, not_a_number

# torch reads the first of them that is set.
_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_SWITCHED_ON = r"expandable_segments\s*:\s*True"


def _mended() -> dict[str, str]:
    """The variable that turns the option on here, if one does, with the option off and its other settings kept."""
    variable = next((name for name in _VARIABLES if name in os.environ), None)
    if variable is None or not re.search(_SWITCHED_ON, os.environ[variable]):
        return {}
    return {variable: re.sub(_SWITCHED_ON, "expandable_segments:False", os.environ[variable])}


def without_the_option(settings: str) -> str:
    return ",".join(part for part in settings.split(",") if not re.fullmatch(rf"\s*{_SWITCHED_ON}\s*", part))


def variables_without_the_option() -> dict[str, str]:
    """Each that has it, since torch's releases differ in which they read. An empty one still hides the next."""
    given = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    return {name: kept for name, settings in given.items() if (kept := without_the_option(settings)) != settings}


_IS_ON = Sign(r"expandable_segments: ?true(?! to avoid)", here=_mended)
_IS_IGNORED = Sign(r"expandable_segments not supported")


def _expands_segments(setup: Setup) -> bool:
    return _IS_ON(setup) and not _IS_IGNORED(setup)


def _detect_on_rdna4(setup: Setup) -> Iterator[Finding]:
    if {"gfx1200", "gfx1201"} & set(working_architectures(setup.topology)):
        for variable in _mended():
            message = (
                f"{setting(variable)} is reported to give NaN and crashes on RDNA4 (pytorch#195202, pytorch#187343)."
            )
            yield Finding("warning", message)


def _turn_off(setup: Setup) -> Remedy:
    variables = (setup.is_here and _mended()) or dict.fromkeys(_VARIABLES, "expandable_segments:False")
    return Remedy("Also take the option out of the script, if it sets it.", variables)


EXPANDABLE_SEGMENTS_CORRUPT = Problem(
    id="expandable-segments-corrupt",
    summary="expandable_segments corrupts memory, which shows as NaN or black images",
    messages=[
        *not_a_number(_expands_segments),
        *illegal_access(_expands_segments),
        *rocm("HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION", only=_expands_segments),
    ],
    when="with `expandable_segments:True`, on RDNA4 and possibly on RDNA3",
    applies=lambda setup: setup.may_have("gfx1100", "gfx1101", "gfx1102", "gfx1200", "gfx1201"),
    likelier=always,
    cause="With expandable_segments:True, memory that is in use can be overwritten on this GPU, often silently.",
    check="The job runs well with the option off. NaN has many other causes.",
    detect=_detect_on_rdna4,
    finding_id="expandable-segments",
    remedy=_turn_off,
    mended_by=("rdna4-allocator",),
    probes=("allocation", "training"),
    sources=confirmed("pytorch/pytorch#195202", "pytorch/pytorch#187343", "ROCm/legacy-rocm-build#6603"),
)

IPC_WITH_EXPANDABLE_SEGMENTS = Problem(
    id="ipc-with-expandable-segments",
    summary="Memory of expandable segments cannot be shared between ranks",
    messages=[*rocm("hipIpc{Get|Open}MemHandle…{failed|invalid}"), *generic("custom_all_reduce…invalid argument")],
    when="with `expandable_segments:True` and the custom all-reduce of vLLM or AITER",
    applies=_expands_segments,
    likelier=always,
    cause="HIP gives no IPC handle for memory that torch allocated with expandable_segments:True.",
    check="The job runs with the option off.",
    remedy=_turn_off,
    sources=documented("ROCm/aiter#4174"),
)
