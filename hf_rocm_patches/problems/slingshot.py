"""HPE's network, for which RCCL needs a plug-in for libfabric."""

import os
from collections.abc import Iterator

from hf_rocm_patches.hardware.machine import has_slingshot, job_node_count, network_plugin
from hf_rocm_patches.hardware.packages import hip_major, strings_in
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Severity,
    Weight,
    always,
    documented,
    generic,
    reported,
    setting,
    vague,
)
from hf_rocm_patches.problems.common.shared_messages import collective_timeout
from hf_rocm_patches.problems.common.signs import CRAY_NODE, HAS_SLINGSHOT

_FRONTIER_GUIDE = "olcf/olcf-user-docs/blob/master/software/analytics/pytorch_frontier.rst"
_MONITOR = "FI_MR_CACHE_MONITOR"
_NETWORK = "NCCL_NET"
_GDR_LEVEL = "NCCL_NET_GDR_LEVEL"
_ADD_PLUGIN = "Load your site's aws-ofi-rccl or aws-ofi-nccl{}, or see https://github.com/HewlettPackard/shs-ccl-docs"


def _may_have_slingshot(setup: Setup) -> bool:
    return HAS_SLINGSHOT(setup) or CRAY_NODE(setup)


def _severity() -> Severity:
    return "info" if job_node_count() == 1 else "warning"  # One node needs no network.


def _detect_settings(setup: Setup) -> Iterator[Finding]:
    if not has_slingshot():
        return
    if os.environ.get(_MONITOR, "memhooks").strip().lower() in ("", "memhooks"):
        message = f"On Slingshot, RCCL can deadlock with libfabric's memhooks monitor, unless {_MONITOR} names another."
        yield Finding(_severity(), message)
    if _GDR_LEVEL in os.environ:
        message = f"{setting(_GDR_LEVEL)} is advised by HPE, and is reported to hang jobs at their start on LUMI."
        yield Finding("info", message, Remedy("Only if jobs hang at their start.", unset=(_GDR_LEVEL,)))


def _detect_plugin(setup: Setup) -> Iterator[Finding]:
    if not has_slingshot():
        return
    if os.environ.get(_NETWORK, "").strip().lower() == "socket":
        message = f"This node has Slingshot, but with {setting(_NETWORK)} jobs on several nodes crawl over TCP."
        yield Finding(_severity(), message, Remedy(unset=(_NETWORK,)))
    if (plugin := network_plugin()) is None:
        message = "This node has Slingshot, but RCCL has no plug-in for it, so jobs on several nodes crawl over TCP."
        yield Finding(_severity(), message, Remedy(_ADD_PLUGIN.format("")))
    elif (needed := strings_in(plugin, rb"libamdhip64\.so\.(\d+)")) and (hip := str(hip_major())) not in needed:
        message = f"{plugin} was built for HIP {needed[0]} and torch for HIP {hip}, so RCCL may fall back to TCP."
        yield Finding(_severity(), message, Remedy(_ADD_PLUGIN.format(f" that was built for HIP {hip}")))


SLINGSHOT_DEADLOCK = Problem(
    id="slingshot-deadlock",
    summary="RCCL hangs on Slingshot",
    messages=collective_timeout(),
    when="on several nodes of an HPE Cray system, such as Frontier, LUMI or Adastra",
    applies=_may_have_slingshot,
    cause="RCCL can deadlock with libfabric's default monitor of registered memory.",
    check="The job hangs on several nodes and not on one, and no rank has an error of its own.",
    detect=_detect_settings,
    finding_id="slingshot",
    remedy=Remedy(
        "Or kdreg2, where your site has it. If NCCL_NET_GDR_LEVEL is set, try without it too: some sites advise it, "
        "and on others it hangs.",
        variables={"FI_MR_CACHE_MONITOR": "userfaultfd"},
    ),
    sources=documented(
        _FRONTIER_GUIDE, "Lumi-supercomputer/LUMI-AI-Guide!118", "lumi-ai-factory/laifs-container-recipes#30"
    ),
)

SLINGSHOT_PLUGIN_MISSING = Problem(
    id="slingshot-plugin-missing",
    summary="RCCL does not use Slingshot",
    messages=[
        *generic("via NET/Socket", weight=Weight.WARNING, only=_may_have_slingshot),
        *generic("network {AWS Libfabric|Libfabric|OFI} not found"),
        *generic("Failed to initialize any NET plugin", only=_may_have_slingshot),
        *generic(
            "NET/Plugin…{libfabric|libcxi}.so…: cannot open shared object file",
            "NET/OFI aws-ofi-nccl initialization failed",
            "NET/OFI Unable to find a protocol that worked",
            weight=Weight.WARNING,
            only=_may_have_slingshot,
        ),
    ],
    when="on several nodes of an HPE Cray system",
    likelier=always,
    cause="RCCL did not load its libfabric plug-in, without which nodes talk over TCP, many times more slowly.",
    check="With NCCL_DEBUG=INFO, the lines that start with NET/Plugin say why it was not loaded.",
    detect=_detect_plugin,
    finding_id="slingshot",
    remedy="Put your site's aws-ofi-rccl or aws-ofi-nccl, built for torch's ROCm release, on LD_LIBRARY_PATH. A "
    "container needs it and libfabric bound in.",
    sources=documented(_FRONTIER_GUIDE),
)

SLINGSHOT_NO_VNI = Problem(
    id="slingshot-no-vni",
    summary="The job step has no Slingshot network",
    messages=[
        *generic(
            "Couldn't open a fabric access domain. RC: -38",
            "Failed to find valid default rgroup and vni",
            "VNI_NOT_FOUND",
        ),
        *generic("cxip_gen_auth_key failed"),
    ],
    when="on an HPE Cray system, above all in a job on one node",
    cause="Slurm gave this job step no virtual network (VNI), so libfabric cannot open the network card.",
    check="SLINGSHOT_VNIS is not set inside the step or the container.",
    remedy="Start the ranks with srun. On one node add `--network=single_node_vni`, and between steps "
    "`--network=job_vni`.",
    sources=reported("aws/aws-ofi-nccl#801"),
)

SLINGSHOT_OUT_OF_RESOURCES = Problem(
    id="slingshot-out-of-resources",
    summary="Slingshot's queues run out",
    messages=[
        *generic("LE resources not recovered during flow control", "PTLTE_NOT_FOUND"),
        *generic("Cassini Event Queue overflow detected", "hang due to completion queue exhaustion"),
        *generic("NET/OFI Request … completed with error", only=_may_have_slingshot),
        *vague("NET/OFI Request … completed with error"),
    ],
    when="in large jobs on an HPE Cray system",
    cause="libfabric could not complete a transfer. Its default queues are too small for RCCL, but a peer that has "
    "died gives such errors too.",
    check="No other rank has an earlier error.",
    remedy=Remedy(
        "These are values that Frontier's guide advises. Where your site has its own, take those.",
        variables={
            "FI_CXI_RX_MATCH_MODE": "hybrid",
            "FI_CXI_DEFAULT_CQ_SIZE": "131072",
            "FI_CXI_DEFAULT_TX_SIZE": "2048",
        },
    ),
    sources=reported(_FRONTIER_GUIDE, "ofiwg/libfabric#10072", "ofiwg/libfabric#9286"),
)

SLINGSHOT_CANNOT_REGISTER_MEMORY = Problem(
    id="slingshot-cannot-register-memory",
    summary="The network card refuses a buffer",
    messages=generic("cxil_map: write error", "NET/OFI {Unable to register memory|Couldn't register memory region}"),
    when="at the first transfer between nodes of an HPE Cray system",
    cause="libfabric could not register a buffer with the network card. People have traced that to GPU-direct RDMA, "
    "and to libfabric's loading the system's ROCm runtime beside the wheel's.",
    check="It is GPU-direct RDMA if the job passes with NCCL_NET_GDR_LEVEL=LOC, which is slower. It is the runtime if "
    "/proc/PID/maps of a rank lists two files named libhsa-runtime64.",
    remedy="No one cure is known. Start from your site's settings. For the runtime, link libhsa-runtime64.so to the "
    "wheel's libhsa-runtime64.so.1, in a folder at the front of LD_LIBRARY_PATH.",
    sources=reported("aws/aws-ofi-nccl#584", "ofiwg/libfabric/blob/main/src/hmem_rocr.c"),
)

MPI4PY_AFTER_TORCH = Problem(
    id="mpi4py-after-torch",
    summary="Cray MPICH finds a rank on several NUMA nodes",
    messages=generic("Unable to use a NIC_POLICY of 'NUMA'"),
    when="on an HPE Cray system, with mpi4py",
    cause="The rank is not confined to one NUMA node when MPI starts, as happens where torch is imported first.",
    remedy="Import mpi4py before torch, and have srun bind each rank to the cores of one NUMA node.",
    sources=documented(_FRONTIER_GUIDE),
)
