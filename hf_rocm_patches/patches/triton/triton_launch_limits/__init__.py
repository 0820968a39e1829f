"""Triton kernels that were sized for NVIDIA's GPUs ask for more threads or shared memory than AMD's give."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases
from hf_rocm_patches.hardware.modules import namespace_of
from hf_rocm_patches.patches.triton import TRITON


def init_handles(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Triton calls this at every launch. It loads the kernel the first time, and that is where it refuses one."""
    if len(args) != 1 or kwargs or args[0].module is not None or args[0].metadata.target.backend != "hip":
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.triton.triton_launch_limits.loading import load

    return load(original, args[0])


def autotune(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except namespace_of("triton.runtime.errors").get("OutOfResources", ()):
        from hf_rocm_patches.patches.triton.triton_launch_limits.loading import nothing_fitted, tuning_again

        if not nothing_fitted(args[0]):
            raise
    with tuning_again(args[0]):
        return original(*args, **kwargs)


PATCH = Patch(
    id="triton-launch-limits",
    summary="Run a refused Triton kernel with fewer warps or stages",
    library=TRITON,
    releases=Releases(since="3.0.0", tested_through="3.9.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    wraps={
        "triton.compiler.compiler:CompiledKernel._init_handles": init_handles,
        "triton.runtime.autotuner:Autotuner.run": autotune,
    },
    when="on a launch that is refused, where no autotuner has a configuration that fits",
    symptom=(
        "A library's Triton kernel fails with `out of resource: threads` or `out of resource: shared memory`, or "
        "before Triton 3.4 with `Triton Error [HIP]: Code: 1`."
    ),
    cause=(
        "A warp of an Instinct GPU has 64 threads, so `num_warps=32` passes the limit of 1,024. And most AMD GPUs give "
        "a workgroup 64 KiB of shared memory, where NVIDIA's give 100 to 227 KiB."
    ),
    upstream="https://github.com/unslothai/unsloth/issues/4051",
)
