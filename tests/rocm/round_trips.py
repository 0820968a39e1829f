"""Failures that the rig can produce in AMD's libraries, each of which the command that `explain` prints must cure."""

import contextlib
import sqlite3
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tests.rocm.jobs import QUICK, convolve, give_away


class Trip(NamedTuple):
    problem: str
    gpus: str
    job: str
    says: str = ""
    """A line that the failing job prints. Without one, it is the problem's line in REAL."""
    variables: Mapping[str, str] = {}
    read_only: tuple[str, ...] = ()
    """Absolute, or within the rig's folder."""
    prepare: Callable = lambda rig: None
    shell: str = ""
    """What the job's script does first."""
    releases: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """Causes of the same line that `explain` may give first, since nothing tells them apart."""
    case: str = ""


def second_user_on_nfs(rig):
    rig.mount(rig.home, "nfs")
    assert convolve(rig, side=9).status == 0
    give_away(*rig.tmp.iterdir())


def another_users_locks(rig):
    rig.mount(rig.home, "nfs")
    (rig.tmp / "miopen-lockfiles").mkdir(0o755)
    give_away(rig.tmp / "miopen-lockfiles")


def kernel_database(write):
    def prepare(rig):
        (folder := rig.home / ".cache/miopen/3.5.1.").mkdir(parents=True)
        write(folder / "gfx1100_16.ukdb")

    return prepare


def with_fewer_columns(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("create table kern_db(id integer primary key, kernel_name, kernel_args, kernel_blob)")


MATMUL, CONVOLUTION = "libraries.matmul()", "libraries.convolution()"
ONE_RANK, TWO_RANKS = "libraries.communicators(0)", "libraries.communicators(0, 1)"
RCCL_SPEAKS = {"NCCL_DEBUG": "WARN"}
NO_DEVICE = "RuntimeError: HIP error: no ROCm-capable device is detected"
# torch chooses an extension's architectures. By default they are those of the machine that builds it.
EXTENSION = """
import logging, torch.utils.cpp_extension, types
logging.disable()  # The build's log is not the job's.
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(gcnArchName="gfx90a")
flag, *_ = torch.utils.cpp_extension._get_rocm_arch_flags()
hip.launch(built_for=flag.partition("=")[2])
"""
HOLDS_FILES = """
import contextlib, os
libraries.convolution(9)
with contextlib.suppress(OSError):
    for _ in range(200):
        os.dup(1)
libraries.convolution()
"""
RAY = """
from ray._private.accelerators.amd_gpu import AMDGPUAcceleratorManager as manager
first, _ = manager.get_current_process_visible_accelerator_ids()
manager.set_current_process_visible_accelerator_ids([first])
assert hip.devices() == [("gfx90a", "0000:12:00.0")]
"""
TRITON = """
import torch, triton, triton.language as tl
hip.attach_torch()

@triton.jit
def count(limit):
    tl.device_assert(tl.program_id(0) < limit)

count[(1,)](2)
hip.synchronize()
"""

TRIPS = [
    Trip("no-kernels", "gfx1034", MATMUL),
    Trip("integrated-gpu-in-the-way", "gfx1036 gfx1100", MATMUL),
    Trip("extension-lacks-kernels", "gfx1100", EXTENSION, "no kernel image is available for execution on the device"),
    Trip("wrong-gfx-override", "gfx1100", "hip.malloc()", NO_DEVICE, {"HSA_OVERRIDE_GFX_VERSION": "gfx1100"}),
    Trip(
        "wrong-gfx-override",
        "gfx1100",
        MATMUL,
        "for GPU arch : gfx1103",
        {"HSA_OVERRIDE_GFX_VERSION": "11.0.3"},
        case="a chip without kernels",
    ),
    Trip(
        "visible-devices-stacked",
        "gfx90a gfx90a gfx90a gfx90a",
        "hip.malloc(); assert [pci[5:7] for _, pci in hip.devices()] == ['12', '13']",
        NO_DEVICE,
        {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "2,3"},
    ),
    Trip(
        "ray-rejects-visible-devices",
        "gfx90a gfx90a gfx90a gfx90a",
        RAY,
        variables={"ROCR_VISIBLE_DEVICES": "2,3"},
        releases=("ray==2.50.0",),
    ),
    Trip("miopen-cache-unusable", "gfx1100", CONVOLUTION, variables=QUICK, prepare=second_user_on_nfs),
    Trip("miopen-cache-unusable", "gfx1100", CONVOLUTION, "Read-only file system", QUICK, ("home",), case="read-only"),
    Trip(
        "miopen-cache-unusable",
        "gfx1100",
        CONVOLUTION,
        "file is not a database",
        QUICK,
        prepare=kernel_database(lambda path: path.write_text("damaged" * 1000)),
        case="damaged",
    ),
    Trip(
        "miopen-database-outdated", "gfx1100", CONVOLUTION, variables=QUICK, prepare=kernel_database(with_fewer_columns)
    ),
    Trip(
        "miopen-too-many-files",
        "gfx1100",
        HOLDS_FILES,
        "> for locking.",
        QUICK,
        shell="ulimit -Sn 128",
        after=("miopen-cache-unusable",),
    ),
    Trip("temporary-folder-unusable", "gfx1100", CONVOLUTION, variables=QUICK, read_only=("/tmp", "/var/tmp")),
    Trip(
        "temporary-folder-unusable",
        "gfx1100",
        CONVOLUTION,
        "Error creating file </tmp/miopen-lockfiles/gfx1100_16.HIP.3_5_1_.ufdb.txt.lock> for locking.",
        QUICK,
        prepare=another_users_locks,
        case="another user's locks",
    ),
    Trip(
        "temporary-folder-unusable",
        "gfx1100",
        CONVOLUTION,
        "temp_directory_path: No such file or directory",
        QUICK | {"TMPDIR": "/tmp/of an earlier job"},
        ("home",),
        case="gone",
    ),
    Trip(
        "temporary-folder-unusable",
        "gfx1100",
        MATMUL,
        "rocblas_status_internal_error",
        read_only=("/tmp", "/var/tmp"),
        case="rocBLAS",
    ),
    Trip(
        "compile-cache-shared",
        "gfx1100",
        TRITON,
        "Read-only file system",
        read_only=("home",),
        releases=("triton==3.7.1",),
    ),
    Trip("scratch-reclaim", "gfx942", ONE_RANK),
    Trip("ipc-mode", "gfx1100 gfx1100", TWO_RANKS, variables=RCCL_SPEAKS | {"HSA_ENABLE_IPC_MODE_LEGACY": "1"}),
    Trip(
        "peer-access-fails",
        "gfx1100 gfx1100",
        TWO_RANKS,
        "hipIpcGetMemHandle failed",
        RCCL_SPEAKS | {"HSA_ENABLE_IPC_MODE_LEGACY": "0", "VGPU_NO_SHARING": "1"},
    ),
    Trip("no-network-interface", "gfx1100", ONE_RANK, variables=RCCL_SPEAKS | {"NCCL_SOCKET_IFNAME": "hsn0"}),
    Trip("network-plugin-forced", "gfx1100", ONE_RANK, variables=RCCL_SPEAKS | {"NCCL_NET": "AWS Libfabric"}),
]
