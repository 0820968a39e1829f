"""Facts about this machine and its batch job that several problems need, and that a capture keeps."""

import os
import re
from collections.abc import Sequence

from hf_rocm_patches.hardware.architectures import is_integrated, is_small_integrated
from hf_rocm_patches.hardware.masks import CUDA, HIP, ROCR
from hf_rocm_patches.hardware.packages import find_library
from hf_rocm_patches.hardware.products import architecture_of_product, is_amd_product, is_nameless_integrated
from hf_rocm_patches.hardware.storage import mounts
from hf_rocm_patches.hardware.sysroot import rooted
from hf_rocm_patches.hardware.system import KERNEL_RELEASE, display_adapters, is_capture, text_of
from hf_rocm_patches.hardware.topology import Gpu, Topology
from hf_rocm_patches.hardware.visible import visible_gpus

NVIDIA_DEVICE = "dev/nvidiactl"
SLINGSHOT_DEVICES = ("dev/cxi0", "sys/class/cxi/cxi0")
NETWORK_PLUGINS = "lib[rn]ccl-net*.so*"
DRIVER_RELEASE = "sys/module/amdgpu/version"
"""Only AMD's own package of the driver has this file."""
WSL_BRIDGE = "librocdxg.so"
_GPU_LISTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", ROCR, HIP, CUDA)
_NODE_COUNTS = ("SLURM_JOB_NUM_NODES", "SLURM_NNODES", "FLUX_JOB_NNODES", "PBS_NUM_NODES")


def amd_adapters() -> list[str]:
    """The AMD GPUs' names on Windows and under WSL."""
    return list(filter(is_amd_product, display_adapters() or []))


def has_amd_gpu(topology: Topology | None) -> bool:
    return bool((topology.gpus or topology.forbidden_nodes) if topology else amd_adapters())


def has_nvidia_gpu() -> bool:
    return os.path.exists(rooted(NVIDIA_DEVICE)) or any("nvidia" in name.lower() for name in display_adapters() or [])


def working_architectures(topology: Topology | None) -> list[str | None]:
    """The native architectures of the GPUs that jobs would use."""
    return worth_using(visible_gpus() or topology.gpus if topology else None)


def worth_using(gpus: Sequence[Gpu] | None) -> list[str | None]:
    """Their native architectures, but for a small integrated one's beside a discrete one. None asks Windows."""
    if gpus is not None:
        names = [gpu.native_arch for gpu in gpus]
    else:
        adapters = amd_adapters()
        named = [name for name in adapters if not is_nameless_integrated(name)]
        names = [architecture_of_product(name) for name in named or adapters]
    if any(is_integrated(name) is False for name in names):
        names = [name for name in names if not is_small_integrated(name)]
    return list(dict.fromkeys(names))


def job_node_count() -> int | None:
    """None outside a batch job."""
    counts = (os.environ.get(name, "").strip() for name in _NODE_COUNTS)
    return next((int(count) for count in counts if re.fullmatch("[0-9]{1,9}", count)), None)


def variable_that_allocates_gpus() -> str | None:
    """One by which a scheduler, or a script, says that this process has GPUs."""
    patterns = {"SLURM_GPUS_ON_NODE": "[1-9]", **dict.fromkeys(_GPU_LISTS, "[0-9]|GPU-")}
    return next((name for name, start in patterns.items() if re.match(start, os.environ.get(name, "").strip())), None)


def shared_memory_size() -> int | None:
    """In bytes. None where unknown, and where no size was set, which allows half the memory."""
    mount = mounts().get("/dev/shm")
    size = mount and re.search(r"\bsize=([0-9]{1,20})([kmg]?)\b", mount.options)
    return int(size[1]) << {"": 0, "k": 10, "m": 20, "g": 30}[size[2]] if size else None


def iommu_file(pci: str | None) -> str:
    """It holds DMA or DMA-FQ where addresses are translated, and is missing where the IOMMU is off."""
    return f"sys/bus/pci/devices/{pci}/iommu_group/type"


def is_cray() -> bool:
    return "cray" in text_of(KERNEL_RELEASE)


def has_slingshot() -> bool:
    return any(os.path.exists(rooted(name)) for name in SLINGSHOT_DEVICES)


def network_plugin() -> str | None:
    """The one that RCCL would load. NCCL_NET_PLUGIN is a path, a file's name, or the end of one."""
    chosen = os.environ.get("NCCL_NET_PLUGIN", "").strip()
    if chosen.lower() == "none":
        return None
    if os.path.isfile(chosen):
        return chosen
    if os.path.isabs(chosen) and not is_capture() and "," not in chosen:
        return None
    return (find_library(os.path.basename(chosen)) if ".so" in chosen else None) or find_library(NETWORK_PLUGINS)
