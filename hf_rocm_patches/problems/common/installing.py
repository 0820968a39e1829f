"""The remedy that installs a ROCm torch for a set-up's GPUs."""

from hf_rocm_patches.hardware.machine import working_architectures, worth_using
from hf_rocm_patches.hardware.packages import installed_release
from hf_rocm_patches.problems.common.remedy import Remedy
from hf_rocm_patches.problems.common.setup import Setup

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
_LINUX_ONLY = {"gfx908", "gfx90a", "gfx942", "gfx950"}
_ANY_SYSTEM = {f"gfx{number}" for number in (1030, 1100, 1101, 1102, 1103, 1150, 1151, 1152, 1153, 1200, 1201)}
_ONLY_BUILT = {f"gfx{number}" for number in (900, 906, 1010, 1011, 1012, 1031, 1032, 1033, 1034, 1035, 1036)}


def install_torch(setup: Setup, note: str = "") -> Remedy:
    """It is only words where no wheel is known for these GPUs."""
    names = _architectures(setup)
    served = _ANY_SYSTEM | _ONLY_BUILT | (_LINUX_ONLY if setup.system == "linux" else set())
    devices = ["all"] if None in names else sorted(name for name in served if name in names)
    unserved = ", ".join(sorted(name for name in names if name and name not in served))
    no_wheel = f"No ROCm wheel of torch is known for {unserved} on this system"
    if not devices:
        return Remedy(f"{no_wheel}: see https://github.com/ROCm/TheRock/blob/main/SUPPORTED_GPUS.md")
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
    notes = [note, f"{no_wheel}." if unserved else ""]
    if untested := sorted(_ONLY_BUILT.intersection(devices)):
        notes.append(f"AMD builds for {', '.join(untested)} but does not vouch for it.")
    if left := [name for name in _LEFT_BEHIND if name in present]:
        notes.append(f"Then rebuild or uninstall {', '.join(left)}.")
    if setup.system == "wsl":
        notes.append("WSL also needs https://github.com/ROCm/librocdxg")
    return Remedy(" ".join(filter(None, notes)), command=command)


def _architectures(setup: Setup) -> set[str | None]:
    """None among them means unknown. The GPUs that this shell hides count too, since the torch outlives the shell."""
    topology = setup.topology
    here = {*working_architectures(topology), *worth_using(topology and topology.gpus)} if setup.is_here else set()
    return here if any(here) else {*setup.architectures} or {None}
