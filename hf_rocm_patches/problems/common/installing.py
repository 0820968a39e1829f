"""The remedy that installs a ROCm torch for a set-up's GPUs."""

import re

from packaging.version import Version

from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.hardware.machine import DRIVER_RELEASE, working_architectures, worth_using
from hf_rocm_patches.hardware.packages import installed_release
from hf_rocm_patches.hardware.system import text_of
from hf_rocm_patches.problems.common.remedy import Remedy
from hf_rocm_patches.problems.common.setup import Setup, Sign

# The index and the `device-` extras: https://github.com/ROCm/TheRock/blob/main/RELEASES.md
INDEX = "https://stable.repo.amd.com/rocm/whl-next/"
# Exact, so that pip replaces a CUDA or CPU build of the same release, and does not pair wheels of two ROCm releases.
_RELEASES = {"torch": "2.14.0+rocm10.1.0", "torchvision": "0.29.0a0+rocm10.1.0", "torchaudio": "2.11.0.3+rocm10.1.0"}
_WITH_KERNELS = ("torch", "torchvision")
# They own the folder `triton`, as does the package `triton` that the new torch brings.
_OLD_TRITONS = ("pytorch-triton-rocm", "triton-rocm", "pytorch-triton")
# Compiled against one torch, and not on that index.
_LEFT_BEHIND = ("torchcodec", "xformers", "flash-attn")
COMPANIONS = ("torchvision", "torchaudio", *_OLD_TRITONS, *_LEFT_BEHIND)

# https://github.com/ROCm/TheRock/blob/main/SUPPORTED_GPUS.md
_LINUX_ONLY = {"gfx908", "gfx90a", "gfx942", "gfx950", "gfx1250"}
_ANY_SYSTEM = {name for name, architecture in ARCHITECTURES.items() if architecture.is_rdna}
_ONLY_BUILT = {"gfx900", "gfx906"}
_ONLY_NIGHTLY = "gfx90c"

# AMD supports that ROCm from amdgpu 30.10 on, whose module calls itself 6.14. ROCm 6's last is 6.12.
_BEFORE_30_10 = r"(?:5\.\d+|6\.(?:\d|1[0-3]))\.\d"
_OLD_DRIVER = Sign(
    rf"rock module version {_BEFORE_30_10}",
    rf"amdgpu version: {_BEFORE_30_10}",
    here=lambda: re.match(_BEFORE_30_10, text_of(DRIVER_RELEASE)),
)


def install_torch(setup: Setup, note: str = "") -> Remedy:
    """It is only words where no wheel is known for these GPUs."""
    names = _architectures(setup)
    served = _ANY_SYSTEM | _ONLY_BUILT | (_LINUX_ONLY if setup.system == "linux" else set())
    devices = ["all"] if None in names else sorted(name for name in served if name in names)
    lacking = _without_wheel(names - served - {None})
    if not devices:
        return Remedy(lacking)
    present = {"torch", *(filter(installed_release, COMPANIONS) if setup.is_here else ("torchvision", "torchaudio"))}
    extras = ",".join(f"device-{device}" for device in devices)
    wheels = [
        f'"{name}[{extras}]=={release}"' if name in _WITH_KERNELS else f'"{name}=={release}"'
        for name, release in _RELEASES.items()
        if name in present
    ]
    command = f"python -m pip install --index-url {INDEX} {' '.join(wheels)}"
    if old := [name for name in _OLD_TRITONS if name in present]:
        command = f"python -m pip uninstall -y {' '.join(old)}; {command}"
    notes = [note, _about_the_driver(setup), _about_the_installed_torch(setup), lacking]
    if untested := sorted(_ONLY_BUILT.intersection(devices)):
        notes.append(f"AMD builds for {', '.join(untested)} but does not vouch for it.")
    if left := [name for name in _LEFT_BEHIND if name in present]:
        notes.append(f"Then rebuild or uninstall {', '.join(left)}.")
    return Remedy(" ".join(filter(None, notes)), command=command)


def _without_wheel(names: set[str | None]) -> str:
    notes = []
    if _ONLY_NIGHTLY in names:
        notes.append(
            f"AMD builds torch for {_ONLY_NIGHTLY} only in its nightlies, with the extra `device-{_ONLY_NIGHTLY}`, "
            "and does not vouch for it: see https://github.com/ROCm/TheRock/blob/main/RELEASES.md"
        )
    if others := ", ".join(sorted(map(str, names - {_ONLY_NIGHTLY}))):
        notes.append(
            f"No ROCm wheel of torch is known for {others} on this system: "
            "see https://github.com/ROCm/TheRock/blob/main/SUPPORTED_GPUS.md"
        )
    return " ".join(notes)


def _about_the_driver(setup: Setup) -> str:
    release = text_of(DRIVER_RELEASE) if setup.is_here else ""
    needs = "That build needs the driver amdgpu 30.10 or later"
    if _OLD_DRIVER(setup):
        return (
            f"{needs}, and this host's{release and f', {release},'} is from ROCm 6 or before. Have it updated first, "
            "or instead take the build for your ROCm from https://pytorch.org/get-started/previous-versions/."
        )
    return f"{needs} on the host." if setup.is_instinct and not release else ""


def _about_the_installed_torch(setup: Setup) -> str:
    offered = Version(_RELEASES["torch"])
    if setup.torch == offered:
        return "That release is installed already, so this only adds what it lacks."
    is_newer = setup.rocm and setup.torch and setup.torch.release > offered.release
    return f"That is older than your torch {setup.torch}." if is_newer else ""


def _architectures(setup: Setup) -> set[str | None]:
    """None among them means unknown. The GPUs that this shell hides count too, since the torch outlives the shell."""
    topology = setup.topology
    here = {*working_architectures(topology), *worth_using(topology and topology.gpus)} if setup.is_here else set()
    return here if any(here) else {*setup.architectures} or {None}
