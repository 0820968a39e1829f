"""The problems of this package itself, and whatever else in a finding depends on the patches' states."""

import os
from collections.abc import Iterator

from packaging.version import Version

from hf_rocm_patches.engine import Library, Patch, State
from hf_rocm_patches.engine.activation import switched_off
from hf_rocm_patches.engine.ids import DISABLE, ENABLE, is_listed, with_added
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.engine.untested import verify_command, what_is_unprotected
from hf_rocm_patches.hardware.sysroot import SYSROOT, rooted
from hf_rocm_patches.problems import Finding, Problem, Remedy, Setup, documented, setting


def _detect_patches_off(setup: Setup) -> Iterator[Finding]:
    if why_not := registry().why_not_automatic:
        remedy = (
            Remedy(unset=("HF_ROCM_PATCHES",))
            if switched_off()
            else Remedy(command="python -m hf_rocm_patches run -- COMMAND")
        )
        yield Finding("warning", f"Automatic activation is not in effect: {why_not}.", remedy)
    missed: dict[Library, list[Patch]] = {}
    for patch in filter(registry().is_missed, registry().patches.values()):
        missed.setdefault(patch.subject, []).append(patch)
    for library, patches in missed.items():
        release = setup.release(library.name)
        if release and release < Version(library.oldest_supported or "0"):
            remedy = Remedy(command=f"python -m pip install '{library.name}>={library.oldest_supported}'")
        elif command := verify_command(patches):
            remedy = Remedy(command=command)
        else:
            remedy = Remedy(variables={ENABLE: with_added(ENABLE, *(patch.id for patch in patches))})
        yield Finding("warning", what_is_unprotected(patches), remedy)


def _detect_missing_capture(setup: Setup) -> Iterator[Finding]:
    if not os.path.isdir(rooted("")):
        yield Finding("warning", f"The GPUs are unknown: {setting(SYSROOT)} is not a folder.")


def with_patch(finding: Finding) -> Finding | None:
    """What a patch will see to in a job is no fault, and None where it was asked to. An opt-in one is offered."""
    patch = registry().patches.get(finding.mended_by) if finding.mended_by else None
    if patch is None or is_listed(patch.id, DISABLE):
        return finding
    if not patch.opt_in:
        if registry().status_of(patch).state not in (State.READY, State.ACTIVE):
            return finding
        return finding._replace(severity="info", message=f"{finding.message} The patch {patch.id} sees to it in a job.")
    if is_listed(patch.id, ENABLE):
        return None
    note = f"{finding.remedy.note} Or leave it to a patch, with {ENABLE}={with_added(ENABLE, patch.id)}"
    return finding._replace(remedy=finding.remedy._replace(note=note.strip()))


def check_failed(problem: Problem, error: Exception) -> Finding:
    message = f"The check for {problem.id} could not be made: {type(error).__name__}: {error}"
    return Finding("warning", message, CHECK_FAILED.usual_remedy(Setup()), id=CHECK_FAILED.id)


ACTIVATION = Problem(
    id="activation",
    summary="Patches do not take effect in this Python",
    when="where the .pth file is not read, HF_ROCM_PATCHES turns it off, or a library's release is untested",
    cause="Either nothing starts this package in a job, or its patches stand down for a release that they do not know.",
    detect=_detect_patches_off,
    on_any_torch=True,
    remedy=Remedy("This says which it is, for each patch.", command="hf-rocm-patches status"),
    sources=documented(),
)

CAPTURE_MISSING = Problem(
    id="capture-missing",
    summary=f"{SYSROOT} names no folder",
    when="where the variable is set",
    cause="The variable says to read a capture in place of this machine, and there is none at that path.",
    detect=_detect_missing_capture,
    on_any_torch=True,
    finding_id="device-access",
    remedy=Remedy(unset=(SYSROOT,)),
    sources=documented(),
)

CHECK_FAILED = Problem(
    id="check-failed",
    summary="One of doctor's checks could not be made",
    when="where a file that the check reads is damaged",
    cause="The check raised an exception, so nothing is known of its problem. The other checks were made.",
    remedy="If the error points to a damaged package, install that again. If not, please report it, with the file that "
    "`hf-rocm-patches doctor --report FILE` writes.",
    sources=documented(),
)

GPU_COUNT = Problem(
    id="gpu-count",
    summary="There are not as many GPUs as expected",
    when="with `doctor --expect-gpus`",
    cause="A GPU may be lost, the job may have been given another number, or a visible-device variable hides some.",
    remedy="If the job asked for that many and no other finding says why, keep jobs off this node and tell whoever "
    "looks after it.",
    sources=documented(),
)

OWN_PROBLEMS = (ACTIVATION, CAPTURE_MISSING, CHECK_FAILED, GPU_COUNT)
