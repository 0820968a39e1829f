"""Strix Halo, and the other Ryzens of its generation."""

import re
from collections.abc import Iterator

from hf_rocm_patches.hardware.machine import working_architectures
from hf_rocm_patches.hardware.system import text_of
from hf_rocm_patches.hardware.topology import NODES
from hf_rocm_patches.problems import Finding, Problem, Remedy, Setup, documented, reported, rocm
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.shared_messages import (
    gpu_hang,
    memory_fault,
    out_of_memory,
    segfault,
)
from hf_rocm_patches.problems.common.strix_halo import KERNELS_WITH_FIXES, is_strix_halo_on_linux


def _miscounts_registers(setup: Setup) -> bool:
    return setup.rocm is not None and (setup.rocm < (7, 2) or setup.rocm in ((7, 9), (7, 10)))


def _detect_old_runtime(setup: Setup) -> Iterator[Finding]:
    topology = setup.topology
    if topology and setup.rocm and _miscounts_registers(setup) and "gfx1151" in working_architectures(topology):
        message = (
            f"ROCm {setup.rocm[0]}.{setup.rocm[1]} miscounts gfx1151's registers, which causes crashes (TheRock#2991)."
        )
        # A kernel with its half of the fix lists this property, and no longer agrees with such a runtime.
        disagree = any("cwsr_size" in text_of(f"{NODES}/{gpu.node}/properties") for gpu in topology.gpus)
        yield Finding("warning" if disagree else "info", message)


def _detect_faulty_nightly(setup: Setup) -> Iterator[Finding]:
    is_strix = setup.topology and {"gfx1150", "gfx1151"} & set(working_architectures(setup.topology))
    if is_strix and re.search(r"rocm7\.14\.0a202606(09|1[012])", str(setup.torch)):
        yield Finding(
            "warning", f"The runtime in torch {setup.torch} crashes as HIP starts on this GPU (TheRock#5763)."
        )


def _raise_memory_limit(setup: Setup) -> Remedy:
    if setup.system == "linux":
        return Remedy(
            "This shows the limit. If it is far below the machine's memory, raise it with `amd-ttm --set GIGABYTES`, "
            "set the BIOS's dedicated VRAM to its minimum, and restart.",
            command="pipx install amd-debug-tools && amd-ttm",
        )
    return Remedy(
        "If the GPU has far less than the machine's memory, raise Variable Graphics Memory in Adrenalin. If a model "
        "that fits fails in `caching_allocator_warmup`, see `hf-rocm-patches explain windows-warmup`."
    )


STRIX_HALO_OLD_ROCM = Problem(
    id="strix-halo-old-rocm",
    summary="Older ROCm releases crash on Strix Halo",
    messages=[*segfault(), *memory_fault(), *gpu_hang(), *rocm("GpuAgent::ReleaseQueueMainScratch")],
    when="on gfx1151, on Linux, with ROCm 6.x, 7.0, 7.1, 7.9 or 7.10",
    applies=lambda setup: is_strix_halo_on_linux(setup) and (setup.rocm is None or _miscounts_registers(setup)),
    likelier=_miscounts_registers,
    cause="ROCm before 7.2, and 7.9 and 7.10, miscount Strix Halo's registers and crash, often at the first tensor.",
    check="`torch.__version__` names one of those releases.",
    detect=_detect_old_runtime,
    finding_id="torch-release",
    remedy=lambda setup: install_torch(setup, f"The fix also needs {KERNELS_WITH_FIXES}."),
    sources=documented("ROCm/TheRock#2991", "ROCm/TheRock#3081", "ROCm/legacy-rocm-build#5853"),
)

SHARED_MEMORY_LIMIT = Problem(
    id="shared-memory-limit",
    summary="A Ryzen's GPU may use only part of the machine's memory",
    messages=out_of_memory(),
    when="on Strix Halo and the other RDNA3.5 processors",
    applies=lambda setup: setup.has("gfx1150", "gfx1151", "gfx1152", "gfx1153") and not setup.has_mixed_gpus,
    cause="The GPU shares the machine's memory, but only up to a limit, which by default is about half of it.",
    check="The total capacity in the message is far below the machine's memory. If not, the job is too large.",
    remedy=_raise_memory_limit,
    sources=documented("https://rocm.docs.amd.com/en/docs-7.14.0/reference/system-optimization/rdna3-5.html"),
)

STRIX_NIGHTLY_CRASHES = Problem(
    id="strix-nightly-crashes",
    summary="Some nightly builds crash as HIP starts on Strix Halo and Strix Point",
    when="on gfx1150 and gfx1151, on Linux, with AMD's nightlies of 9 to 12 June 2026",
    cause="The runtime in these builds crashes as it starts on these GPUs.",
    detect=_detect_faulty_nightly,
    finding_id="torch-release",
    remedy=lambda setup: install_torch(setup, "This installs a released torch."),
    sources=reported("ROCm/TheRock#5763"),
)
