"""The driver and its devices, and whether this process may open them."""

import errno
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from hf_rocm_patches.hardware import is_rocm_available, visible_gpus
from hf_rocm_patches.hardware.machine import has_amd_gpu, variable_that_allocates_gpus
from hf_rocm_patches.hardware.sysroot import KFD_DEVICE, rooted
from hf_rocm_patches.hardware.system import display_adapters
from hf_rocm_patches.hardware.topology import NODES
from hf_rocm_patches.hardware.torch_masks import torch_refuses
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    setting,
    vague,
)
from hf_rocm_patches.problems.common.shared_messages import monitor_finds_no_driver, no_driver, no_gpu
from hf_rocm_patches.problems.common.signs import SLURM

_PASS_DEVICES = Remedy(
    "Apptainer: leave out --contain, or add --bind /dev/kfd,/dev/dri. Slurm: --gpus-per-node=N",
    command="docker run --device=/dev/kfd --device=/dev/dri IMAGE",
)
_UNMAPPED_GROUP = 65534  # What a user namespace, as in rootless Podman, shows for any group of the host.


def _detect_refusals(setup: Setup) -> Iterator[Finding]:
    topology = setup.topology
    if topology is None or not (total := len(topology.gpus) + len(topology.forbidden_nodes)):
        return
    errors, hidden = topology.device_errors, len(topology.hidden_nodes)
    if denied := [device for device, code in errors.items() if code == errno.EACCES]:
        others = f" and {len(denied) - 1} more" if denied[1:] else ""
        message = f"This user may not open /{denied[0]}{others}, which leaves HIP with no GPU."
        yield Finding("error", message, _join_groups(denied))
    if errors.get(KFD_DEVICE) in (errno.ENOENT, errno.EPERM):
        why = (
            "is missing" if errors[KFD_DEVICE] == errno.ENOENT else "is forbidden by the container or the job's cgroup"
        )
        yield Finding("error", f"/dev/kfd {why}, which leaves HIP with no GPU.", _PASS_DEVICES)
    elif hidden == total:
        message = "Every GPU's render node in /dev/dri is missing or forbidden, which leaves HIP with no GPU."
        yield Finding("error", message, _PASS_DEVICES)
    elif hidden:  # As it should be in a container or a job that was given part of a node.
        message = (
            f"The render nodes of {hidden} of the {total} GPUs are missing or forbidden here, "
            "so HIP numbers the others from 0."
        )
        yield Finding("info", message, _PASS_DEVICES)


def _detect_no_driver(setup: Setup) -> Iterator[Finding]:
    if has_amd_gpu(setup.topology) or not os.path.isdir(rooted("")):
        return
    is_unreadable = setup.topology is None and _has_driver()
    variable = variable_that_allocates_gpus()
    if variable and is_rocm_available() and setup.system == "linux" and not is_unreadable:
        fault = "the amdgpu driver lists none" if setup.topology else "the amdgpu driver is not loaded"
        yield Finding("error", f"{setting(variable)} says that this job has GPUs, but {fault}.")
    elif setup.topology:
        return
    elif is_unreadable:
        message = f"The GPUs are unknown: /{NODES} or a device in it cannot be read or understood."
        yield Finding("info", message, Remedy("This asks the runtime itself.", command="rocminfo"))
    elif setup.system != "linux":
        message = "Windows lists no AMD GPU." if display_adapters() else "The GPUs are unknown: Windows gave no names."
        yield Finding(
            "info", message, Remedy("This lists them.", command="powershell.exe Get-CimInstance Win32_VideoController")
        )
    else:
        message = "The GPUs are unknown: there is no KFD folder, as without the amdgpu driver."
        yield Finding("info", message, Remedy("Only where there is an AMD GPU.", command="sudo modprobe amdgpu"))


def _has_driver() -> bool:
    """A container shows the host's KFD folder even where it was given no device."""
    return os.path.exists(rooted(NODES))


def _lacks_driver(setup: Setup) -> bool:
    return setup.is_here and not _has_driver()


def _join_groups(devices: list[str]) -> Remedy:
    groups = dict(filter(None, map(_owning_group, devices)))
    # Docker looks a name up in the image, where it is missing or has another number than on the host.
    numbers = list(map(str, groups)) or [f"$(stat -c %g /{devices[0]})"]
    flags = " ".join(f"--group-add {number}" for number in numbers)
    names = shlex.quote(",".join(groups.values()) or "render,video")
    note = f"Then log in again. Podman: --group-add keep-groups. Docker: {flags}"
    return Remedy(note, command=f'sudo usermod -aG {names} "$USER"')


def _owning_group(device: str) -> tuple[int, str] | None:
    """None for a capture's placeholder, and where joining the group would not help or is too much to ask."""
    path = Path(rooted(device))
    if sys.platform == "win32":
        return None
    try:
        number = path.stat().st_gid
        if not path.is_char_device() or number in (0, _UNMAPPED_GROUP):
            return None
        return number, path.group()
    except KeyError:  # The host's group has no name in this container.
        return number, str(number)
    except OSError:
        return None


RUNTIME_SKIPS_GPU = Problem(
    id="runtime-skips-gpu",
    summary="The GPU is there and permitted, but the runtime does not take it",
    messages=no_gpu(),
    when="where `doctor`'s checks of the devices and the variables pass in the job itself",
    applies=lambda setup: setup.is_the_job and bool(visible_gpus()) and not torch_refuses(os.environ),
    cause="The devices and the variables are in order, so this ROCm runtime does not accept the GPU or its driver, or "
    "the variables were different when HIP started.",
    check="`rocminfo` lists no GPU, or the script changes a VISIBLE_DEVICES variable.",
    remedy=Remedy(
        "If this finds no GPU either, update the kernel's driver, or install a torch for this GPU.",
        command="hf-rocm-patches doctor --probe",
    ),
    sources=reported("ROCm/rocm-systems#6883", "rocm-arch/rocm-arch#933"),
)

GPU_NOT_PERMITTED = Problem(
    id="gpu-not-permitted",
    summary="This user or container may not open the GPU",
    messages=[
        *no_gpu(),
        *rocm("Unable to open /dev/kfd read-write: {Permission denied|Operation not permitted}"),
        *generic("/dev/kfd{|'}: {Permission denied|Operation not permitted}", "Permission denied: '/dev/kfd"),
        *rocm("AmdSmiLibraryException: Error code: …AMDSMI_STATUS_{FILE_ERROR|NO_PERM}"),
        *generic("/dev/dri/renderD…: Permission denied", 'is not member of "{render|video}" group'),
        *vague("Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
    ],
    when="on Linux, and in containers",
    applies=lambda setup: "linux" in setup.systems,
    cause="HIP finds no GPU, since /dev/kfd or /dev/dri is missing here or this user may not open it.",
    check="`ls -l /dev/kfd /dev/dri` fails, or shows a group that `id` does not list.",
    detect=_detect_refusals,
    on_any_torch=True,
    conclusive=lambda setup: setup.can_open_gpu,
    finding_id="device-access",
    remedy=Remedy(
        "Log in again afterwards. A container needs `--device=/dev/kfd --device=/dev/dri`, rootless Podman also "
        "`--group-add keep-groups`, and a Slurm job its GPUs. If the host has no /dev/kfd, its amdgpu driver is "
        "not loaded: see `hf-rocm-patches explain no-gpu-driver`.",
        command='sudo usermod -aG render,video "$USER"',
    ),
    sources=confirmed("lllyasviel/Fooocus#1079", "ROCm/vllm!893"),
)

CONTAINER_MAY_NOT_MAP_GPU = Problem(
    id="container-may-not-map-gpu",
    summary="The container may open the GPU, but not map its memory",
    messages=rocm("Memory critical error by agent node-0…Memory in use"),
    when="at the first allocation, in a container on a host with SELinux",
    applies=off_windows,
    cause="ROCm's runtime was refused a mapping of memory. In a container, SELinux is one known reason.",
    check="The job runs outside the container, and `getenforce` on the host prints Enforcing.",
    remedy="Then run `sudo setsebool -P container_use_devices on` on the host, which lets containers use the devices "
    "that they are given. Some people needed `--ipc=host`.",
    sources=reported("ROCm/legacy-rocm-build#6182", "ollama/ollama/blob/main/docs/gpu.mdx"),
)

NO_GPU_DRIVER = Problem(
    id="no-gpu-driver",
    summary="There is no /dev/kfd",
    messages=[*no_driver(), *no_gpu(_lacks_driver), *monitor_finds_no_driver(lambda setup: setup.system == "linux")],
    when="on Linux without the amdgpu driver, on a node without GPUs, and in a container that was given none",
    applies=lambda setup: "linux" in setup.systems,
    # A Slurm job's log is often read on a login node, which has no driver.
    likelier=lambda setup: _lacks_driver(setup) and (setup.is_the_job or not SLURM(setup)),
    cause="The amdgpu driver is not loaded here, or its devices were not passed into the container.",
    check="`ls /dev/kfd` fails, and this is not WSL.",
    detect=_detect_no_driver,
    on_any_torch=True,
    finding_id="device-access",
    remedy="If the host has /dev/kfd, start the container with `--device=/dev/kfd --device=/dev/dri`. If not, run "
    "`sudo modprobe amdgpu`. If that fails, read `sudo dmesg`: Secure Boot refuses an unsigned amdgpu-dkms, and "
    "/etc/modprobe.d may forbid it.",
    sources=documented("ROCm/rocm-systems#1153", "ollama/ollama!6736"),
)

DRIVER_TOO_OLD = Problem(
    id="driver-too-old",
    summary="The kernel's driver is too old for this ROCm",
    messages=rocm("HSA Error: Incompatible kernel and userspace"),
    when="on gfx906, with an old kernel",
    cause="ROCm's runtime turned the GPU off, since the kernel's amdgpu driver is older than it needs.",
    remedy="Update the kernel, or install AMD's amdgpu driver. For a container, do so on the host.",
    sources=documented("ROCm/legacy-rocm-build#1423", "ROCm/legacy-rocm-build#1583"),
)
