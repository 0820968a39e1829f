"""accelerate finds a GPU's CPUs through pynvml or amdsmi, and takes the rank for amdsmi's index."""

import logging
import os
from collections.abc import Callable
from numbers import Integral
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, caution, may_bypass
from hf_rocm_patches.patches._calls import argument, fits
from hf_rocm_patches.patches.accelerate import ACCELERATE


def bind_next_to_gpu(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import torch
    from accelerate.utils import parse_flag_from_env

    rank, verbose = argument(args, kwargs, 0, "local_process_index"), argument(args, kwargs, 1, "verbose")
    if not (
        isinstance(rank, Integral)
        and fits(original, args, kwargs)
        and torch.cuda.is_available()
        and may_bypass(PATCH.id)
    ):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.numa_affinity.binding import bind

    if why_not := bind(int(rank)):
        caution(PATCH.id, f"local rank {rank} keeps its CPUs: {why_not}", here=True)
    elif parse_flag_from_env("ACCELERATE_DEBUG_MODE") if verbose is None else verbose:
        logger = logging.getLogger("accelerate.utils.environment")
        logger.info("Process %s runs on the CPUs %s", rank, sorted(os.sched_getaffinity(0)))
    return None


PATCH = Patch(
    id="numa-affinity",
    summary="Bind each rank to the CPUs next to the GPU that it uses",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    relies_on=(
        "accelerate.state:PartialState.set_device",
        "accelerate.utils.environment:parse_flag_from_env",
    ),
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="with --enable_cpu_affinity",
    symptom=(
        "`--enable_cpu_affinity` stops the job with an ImportError that asks for NVIDIA's `pynvml` or, from accelerate "
        "1.14, for `amdsmi`. With amdsmi installed, ranks can be bound to the wrong socket in silence."
    ),
    cause=(
        "Up to 1.13 accelerate knows only NVIDIA's library. From 1.14 it takes the rank for amdsmi's index, but amdsmi "
        "sorts GPUs by PCI address and ignores the visible-device variables."
    ),
    log_patterns=(r"To set CPU affinity on (CUDA|ROCm) GPUs the `[\w-]{1,20}` package must be available",),
    upstream="https://github.com/huggingface/accelerate/pull/4025",
    wraps={"accelerate.utils.environment:override_numa_affinity": bind_next_to_gpu},
)
