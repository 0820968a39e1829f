"""RCCL, which stands in for NCCL and keeps its name in messages and variables."""

import os
from collections.abc import Iterator

from hf_rocm_patches.hardware import torch_build, visible_gpus
from hf_rocm_patches.hardware.architectures import is_integrated
from hf_rocm_patches.hardware.machine import iommu_file, is_cray, shared_memory_size
from hf_rocm_patches.hardware.system import text_of
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Sign,
    Weight,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    vague,
)
from hf_rocm_patches.problems.common.shared_messages import collective_timeout

_LEGACY_IPC = "HSA_ENABLE_IPC_MODE_LEGACY"
_LEGACY_IPC_ON = Sign(r"hsa_enable_ipc_mode_legacy\W{1,4}1", here=lambda: os.environ.get(_LEGACY_IPC) == "1")
_LEGACY_IPC_OFF = Sign(r"hsa_enable_ipc_mode_legacy\W{1,4}0", here=lambda: os.environ.get(_LEGACY_IPC) == "0")
_KEEP_SCRATCH = "HSA_NO_SCRATCH_RECLAIM"
_IPC_FAILED = [
    *rocm(
        "hipIpc{Get|Open}MemHandle…{failed|invalid}",
        "Failed to create memory for IPC",
        "IPC memory creation failed",
        "HIP failure{|:} '{invalid device pointer|invalid argument}",
    ),
    *generic("p2p.cc…NCCL WARN Cuda failure…{invalid device pointer|invalid argument}"),
    *generic("error: invalid {argument|device pointer}", frame="torch.multiprocessing.reductions"),
]
_NAMES_NO_INTERFACE = Sign(r"no socket interface found")
_IOMMU_WARNING = Sign(r"iommu=pt\W+ from kernel command line")


def _detect_translation(setup: Setup) -> Iterator[Finding]:
    """RCCL does not ask for iommu=pt on HPE Cray's kernels either."""
    cards = {gpu.pci for gpu in visible_gpus() or [] if not is_integrated(gpu.native_arch)}
    if len(cards) > 1 and any(text_of(iommu_file(pci)).startswith("DMA") for pci in cards) and not is_cray():
        message = (
            "The IOMMU translates these GPUs' addresses, which is reported to hang transfers between them (rccl#1129)."
        )
        yield Finding("warning", message)


def _translates(setup: Setup) -> bool:
    return _IOMMU_WARNING(setup) or bool(IOMMU_NOT_PASSTHROUGH.detected(setup))


def _detect_small_shm(setup: Setup) -> Iterator[Finding]:
    if (size := shared_memory_size()) and size < 1 << 30:
        message = f"/dev/shm holds only {size >> 20} MiB, and RCCL and DataLoader workers fail when it fills up."
        note = "Outside a container: `sudo mount -o remount,size=8g /dev/shm`"
        remedy = Remedy(note, command="docker run --shm-size=8g IMAGE")
        yield Finding("warning" if len(visible_gpus() or []) > 1 else "info", message, remedy)


def _may_use_legacy_ipc(setup: Setup) -> bool:
    is_default = setup.rocm is None or setup.rocm < (7, 12)
    return _LEGACY_IPC_ON(setup) or (is_default and not _LEGACY_IPC_OFF(setup))


def _detect_scratch_reclaim(setup: Setup) -> Iterator[Finding]:
    build, names = torch_build(), {gpu.native_arch for gpu in visible_gpus() or []}
    # The variable is reported to slow an MI50.
    if names == {"gfx90a"} and build and build.rocm_before((7, 13)) is False and _KEEP_SCRATCH not in os.environ:
        message = f"From ROCm 7.13, small collectives on gfx90a are 5 to 10 times slower without {_KEEP_SCRATCH}=1."
        yield Finding("info", message, mended_by="gfx90a-scratch")


def _choose_interface(setup: Setup) -> Remedy:
    choice = "NCCL_SOCKET_IFNAME to one of {} that reaches the other nodes. On Slingshot, that is hsn0."
    if _NAMES_NO_INTERFACE(setup):  # Left to itself, RCCL takes even the loopback.
        note = "RCCL then chooses. If it chooses wrongly, set " + choice.format("those in `ip -brief address`")
        return Remedy(note, unset=("NCCL_SOCKET_IFNAME",))
    return Remedy("Set " + choice.format("these"), command="ip -brief address")


SCRATCH_RECLAIM = Problem(
    id="scratch-reclaim",
    summary="RCCL needs HSA_NO_SCRATCH_RECLAIM",
    messages=[
        *rocm("HSA_NO_SCRATCH_RECLAIM=1 must be set"),
        *rocm("HSA_NO_SCRATCH_RECLAIM is not set", weight=Weight.WARNING),
    ],
    when="on Instinct GPUs, with some releases of ROCm and firmware",
    cause="The runtime takes back scratch memory after each kernel, which slows RCCL so much that it may refuse to "
    "run.",
    detect=_detect_scratch_reclaim,
    remedy=Remedy("Set it on every node, before the job starts. It costs GPU memory.", variables={_KEEP_SCRATCH: "1"}),
    mended_by=("gfx90a-scratch",),
    probes=("all-reduce",),
    ran_on_rocm=True,
    sources=documented("ROCm/rccl!1683", "ROCm/rccl!1911", "ROCm/rocm-systems!8657"),
)

IPC_MODE = Problem(
    id="ipc-mode",
    summary="Ranks cannot share GPU memory in this IPC mode",
    messages=_IPC_FAILED,
    when="with one process per GPU, before ROCm 7.12 or where an image turns the legacy mode on",
    applies=_may_use_legacy_ipc,
    cause="RCCL cannot pass GPU memory between processes. One known reason is that the kernel's driver lacks the "
    "legacy IPC mode, which some images turn on.",
    check="`printenv HSA_ENABLE_IPC_MODE_LEGACY` prints 1, or the machine runs the kernel's own amdgpu driver.",
    remedy=Remedy(
        "Set it for every rank. If that does not help, see `hf-rocm-patches explain iommu-not-passthrough`.",
        variables={_LEGACY_IPC: "0"},
    ),
    probes=("all-reduce",),
    ran_on_rocm=True,
    sources=confirmed("ROCm/rocm-systems#2209", "ROCm/rccl-tests#162", "ROCm/rocm-systems!2676"),
)

PEER_ACCESS_FAILS = Problem(
    id="peer-access-fails",
    summary="The GPUs cannot reach each other's memory",
    messages=[
        *_IPC_FAILED,
        *collective_timeout(lambda setup: setup.is_rdna),
        *generic("peer access is not supported between these two devices", "NCCL WARN failed to peer with device"),
    ],
    when="between Radeons, in containers that see only some GPUs, and beside another job on the node",
    cause="RCCL's direct path between the GPUs does not work here, for a reason that the reports leave open.",
    check="The job runs with NCCL_P2P_DISABLE=1.",
    remedy=Remedy(
        "This goes through host memory instead, which is much slower on Instinct GPUs. vLLM and SGLang also need "
        "`--disable-custom-all-reduce`. In containers, the host's IPC and PID namespaces have cured it, at a cost in "
        "isolation.",
        variables={"NCCL_P2P_DISABLE": "1"},
    ),
    probes=("all-reduce",),
    ran_on_rocm=True,
    sources=reported("ROCm/rocm-systems#10609", "ROCm/rocm-systems#8178", "ROCm/rccl#876"),
)

IOMMU_NOT_PASSTHROUGH = Problem(
    id="iommu-not-passthrough",
    summary="The IOMMU is not in pass-through mode",
    messages=[
        *rocm('Missing "iommu=pt"', weight=Weight.WARNING),
        *collective_timeout(_translates),
        *rocm("amdgpu…AMD-Vi: Event logged [IO_PAGE_FAULT"),
    ],
    when="with several GPUs in one machine",
    applies=lambda setup: "linux" in setup.systems,
    cause="Unless the IOMMU is in pass-through mode, transfers between GPUs can hang.",
    check="The very first collective hangs, and /proc/cmdline lacks iommu=pt. The warning alone is harmless where "
    "pass-through is the kernel's default.",
    detect=_detect_translation,
    finding_id="iommu",
    remedy="If jobs hang at their first collective, add iommu=pt to the kernel's command line and restart. This "
    "weakens the machine's protection against faulty or hostile devices. "
    "Without root, try NCCL_P2P_DISABLE=1.",
    sources=documented("ROCm/rocm-systems!7916", "ROCm/rccl#1454"),
)

FINE_GRAINED_MEMORY_OFF = Problem(
    id="fine-grained-memory-off",
    summary="An old RCCL needs HSA_FORCE_FINE_GRAIN_PCIE",
    messages=rocm('Missing "HSA_FORCE_FINE_GRAIN_PCIE=1" from environment', weight=Weight.WARNING),
    when="before ROCm 5.7",
    cause="Without this variable, RCCL cannot use fine-grained memory over PCIe, and may be slow or hang.",
    remedy=Remedy("ROCm 5.7 and later do not need it.", variables={"HSA_FORCE_FINE_GRAIN_PCIE": "1"}),
    sources=documented("ROCm/rccl!842", "ROCm/rccl-tests#84"),
)

NO_NETWORK_INTERFACE = Problem(
    id="no-network-interface",
    summary="RCCL finds no network interface",
    messages=[
        *generic("Bootstrap{ |}: no socket interface found", "NET/Socket : no interface found"),
        *vague("NCCL WARN …connect…{No route to host|Network is unreachable}"),
    ],
    when="with a job script from another cluster, or in a container with a network of its own",
    applies=off_windows,
    cause="RCCL has no interface that reaches the other nodes: NCCL_SOCKET_IFNAME names none that is up, or RCCL "
    "chose the wrong one.",
    remedy=_choose_interface,
    ran_on_rocm=True,
    sources=documented("NVIDIA/nccl#286", "olcf/olcf-user-docs#947"),
)

NETWORK_PLUGIN_FORCED = Problem(
    id="network-plugin-forced",
    summary="RCCL cannot start the network that it was told to use",
    messages=generic("Failed to initialize any NET plugin", "Error: network … not found"),
    when="where NCCL_NET is set, as by a site's module or container hook",
    applies=off_windows,
    cause="NCCL_NET names a network whose plug-in does not load or finds no card here, and RCCL may use no other.",
    check="`printenv NCCL_NET`, inside the job, prints a name.",
    remedy=Remedy(
        "That is enough on one node. On several, RCCL may then crawl over TCP: run with NCCL_DEBUG=INFO, whose NET/ "
        "lines say why the plug-in failed.",
        unset=("NCCL_NET",),
    ),
    ran_on_rocm=True,
    sources=documented("NVIDIA/nccl/blob/master/src/plugin/net.cc"),
)

SHM_TOO_SMALL = Problem(
    id="shm-too-small",
    summary="/dev/shm is too small for RCCL",
    messages=generic(
        "Error while {creating|attaching to} shared memory segment",
        "failed to extend /dev/shm/{nccl|rccl}…",
        "NCCL WARN Call to posix_fallocate failed",
        "might be caused by insufficient shared memory (shm)",
        "dataloader's workers are out of shared memory",
        "unable to write to file </torch_…No space left on device",
        "unable to allocate shared memory(shm)",
        "DataLoader worker (pid …) is killed by signal: Bus error",
    ),
    when="in a container, where /dev/shm has 64 MB by default",
    cause="RCCL and DataLoader workers keep buffers in /dev/shm, which is full or too small.",
    check="`df -h /dev/shm`, inside the container, shows little space.",
    detect=_detect_small_shm,
    finding_id="shared-memory",
    remedy="Start the container with `--shm-size=16g`. On Kubernetes, mount an emptyDir of medium Memory at /dev/shm.",
    sources=documented(
        "https://docs.nvidia.com/deeplearning/nccl/archives/nccl_2262/user-guide/docs/troubleshooting.html"
    ),
)

LOCKED_MEMORY_LIMIT = Problem(
    id="locked-memory-limit",
    summary="RCCL may not lock enough memory for InfiniBand or RoCE",
    messages=generic("Call to ibv_{reg_mr|create_qp|create_cq}… failed with error Cannot allocate memory"),
    when="on several nodes, often in a container",
    applies=off_windows,
    cause="The network card's buffers must be locked in memory, and the job's limit on locked memory is too low.",
    check="`ulimit -l`, inside the job, does not print `unlimited`.",
    remedy=Remedy(
        "Docker needs `--ulimit memlock=-1`. If the shell refuses, the limit is the administrator's to raise.",
        command="ulimit -l unlimited",
    ),
    sources=confirmed("NVIDIA/nccl-tests#206"),
)

VERBS_LIBRARY_MISMATCH = Problem(
    id="verbs-library-mismatch",
    summary="The verbs library does not fit the network card's driver",
    messages=generic("Driver … does not support the kernel ABI", weight=Weight.WARNING),
    when="in a container on a host with Broadcom or Pensando cards",
    applies=off_windows,
    cause="The job's RDMA provider library is of another release than the host's driver for the card, so RCCL finds "
    "no RDMA device. Between nodes it then fails, or crawls over TCP.",
    check="`ibv_devices`, inside the job, lists none. On one node the warning is harmless.",
    remedy="Mount the host's provider library over the image's, or take an image that was built for the host's driver.",
    sources=confirmed("sgl-project/sglang#33374", "vllm-project/vllm#56713"),
)
