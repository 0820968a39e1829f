"""Which GPUs a process will see, from sysfs and its environment."""

import os
from collections.abc import Callable, Mapping

from hf_rocm_patches.hardware.architectures import Architecture
from hf_rocm_patches.hardware.masks import after_hip_mask, after_rocr_mask
from hf_rocm_patches.hardware.overrides import after_overrides, has_no_such_isa
from hf_rocm_patches.hardware.topology import Gpu, read_topology


def visible_gpus(environment: Mapping[str, str] = os.environ) -> list[Gpu] | None:
    """The GPUs in HIP's order, so that `cuda:1` is entry 1. None means unknown, and an empty list means no GPU."""
    if (topology := read_topology()) is None:
        return None
    offered = after_rocr_mask(after_overrides(topology, environment), environment)
    return after_hip_mask([gpu for gpu in offered if not has_no_such_isa(gpu, topology, environment)], environment)


def may_have_gpu(condition: Callable[[Architecture], object]) -> bool:
    """False only where no GPU that this process could open meets the condition.

    Masked GPUs count, since a program may still change its variables.
    """
    if (topology := read_topology()) is None:
        return True
    gpus = after_overrides(topology, os.environ)
    return any(gpu.arch is None or ((known := gpu.architecture) and condition(known)) for gpu in gpus)


def gpu_of_rank(local_rank: int) -> Gpu | None:
    """The GPU that accelerate gives this rank: it counts round where there are more ranks than GPUs."""
    gpus = visible_gpus()
    return gpus[max(local_rank, 0) % len(gpus)] if gpus else None
