"""How much this machine, or the job's share of it, can run at once."""

import os
import sys

from hf_rocm_patches.hardware import torch_build, visible_gpus
from hf_rocm_patches.hardware.limits import free_memory, usable_cpus

MEMORY_PER_RUN = 3 << 30
"""Room for a GPU build of torch with its runtime started, and for a second rank."""
_JOBS_IN_UNKNOWN_MEMORY = 2


def default_jobs() -> int:
    memory = free_memory()
    return max(1, min(usable_cpus(), _JOBS_IN_UNKNOWN_MEMORY if memory is None else memory // MEMORY_PER_RUN))


def torch_may_find_a_gpu() -> bool:
    """Told without importing torch."""
    build = torch_build()
    if not build or not (build.hip or build.cuda):
        return False
    drivers = [f"/dev/{name}" for name in ("kfd", "dxg", "nvidiactl")]
    return sys.platform == "win32" or bool(visible_gpus()) or any(map(os.path.exists, drivers))
