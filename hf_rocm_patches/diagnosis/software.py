"""`torch-build`, `bitsandbytes-release` and `activation`: what is installed in this Python."""

import os
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from hf_rocm_patches import _boot
from hf_rocm_patches.diagnosis.finding import Finding
from hf_rocm_patches.engine import Patch, State, ids
from hf_rocm_patches.engine.installed import distribution_release, release_of
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import is_rocm_available, torch_build
from hf_rocm_patches.hardware.sysroot import rooted
from hf_rocm_patches.hardware.topology import Topology

_INSTALL_TORCH = (
    "python -m pip install uv && python -m uv pip install --reinstall-package torch --torch-backend=rocm7.1 torch"
    "  # or take the ROCm command from https://pytorch.org/get-started/locally/"
)
_BITSANDBYTES_WITH_INT8_FIX = "0.50.0"


def check_torch(topology: Topology | None) -> Iterator[Finding]:
    if topology is None or not (topology.gpus or topology.forbidden_nodes) or is_rocm_available():
        return
    if (build := torch_build()) is None:
        yield Finding("torch-build", "error", "There are AMD GPUs, but torch is not installed.", _INSTALL_TORCH)
        return
    message = f"There are AMD GPUs, but torch {build.version} is a {'CUDA' if build.cuda else 'CPU'} build."
    # Beside an NVIDIA card, as with a Ryzen's own graphics, a CUDA build is a choice.
    chosen = build.cuda and os.path.exists(rooted("dev/nvidiactl"))
    yield Finding("torch-build", "info" if chosen else "error", message, _INSTALL_TORCH)


def check_bitsandbytes() -> Iterator[Finding]:
    release = distribution_release("bitsandbytes")
    if _is_older(release, _BITSANDBYTES_WITH_INT8_FIX):
        message = (
            f"bitsandbytes {release} fails on int8 shapes that hipBLASLt rejects, and only the native code of "
            f"{_BITSANDBYTES_WITH_INT8_FIX} mends that (bitsandbytes#1934)."
        )
        yield Finding("bitsandbytes-release", "warning", message, _upgrade("bitsandbytes", _BITSANDBYTES_WITH_INT8_FIX))


def check_activation() -> Iterator[Finding]:
    if why_not := registry().why_not_automatic:
        remedy = "unset HF_ROCM_PATCHES" if _boot.switched_off() else "python -m hf_rocm_patches run -- COMMAND"
        yield Finding("activation", "warning", f"Automatic activation is not in effect: {why_not}.", remedy)
    untested: dict[str, list[Patch]] = {}
    for status in registry().status():
        if status.state is State.UNTESTED:
            untested.setdefault(status.reason, []).append(registry().patches[status.id])
    for reason, patches in untested.items():
        library, names = patches[0].subject, [patch.id for patch in patches]
        if library.oldest_supported and _is_older(release_of(library), library.oldest_supported):
            remedy = _upgrade(library.name, library.oldest_supported)
        else:
            forced = ",".join([*sorted(ids.listed_in(ids.ENABLE, registry().patches)), *names])
            remedy = f"python -m hf_rocm_patches verify {' '.join(names)} && export {ids.ENABLE}={forced}"
        yield Finding("activation", "warning", f"{reason}, so its patches stand down as untested.", remedy)


def _is_older(release: str | None, than: str) -> bool:
    try:
        return release is not None and Version(release) < Version(than)
    except InvalidVersion:
        return False


def _upgrade(name: str, release: str) -> str:
    return f"python -m pip install '{name}>={release}'"
