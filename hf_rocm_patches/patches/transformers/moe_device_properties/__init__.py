"""transformers picks an experts implementation from the memory bandwidth, which older ROCm torch does not report."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Entry, Evidence, Patch, Releases, inform, may_bypass
from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches.transformers import TRANSFORMERS

Strategy = tuple[float, bool]
"""Bytes a second, and whether grouped_mm has a kernel that does not wait for the host."""

UNKNOWN_BANDWIDTH = 0.0
TYPICAL_BANDWIDTH = 1e12


@compile_time_constant
def must_do_without_bandwidth(device: Any) -> bool:
    import torch

    properties = torch.cuda.get_device_properties(device)
    if (hasattr(properties, "memory_clock_rate") and hasattr(properties, "memory_bus_width")) or not may_bypass(
        PATCH.id
    ):
        return False
    inform(PATCH.id, "this torch does not report the GPU's memory bandwidth, so the experts are dispatched without it")
    return True


def rocm_strategy(original: Callable[..., Strategy], /, *args: Any, **kwargs: Any) -> Strategy:
    import torch

    device = argument(args, kwargs, 0, "device")
    if device is None or len(args) + len(kwargs) > 1 or not must_do_without_bandwidth(device):
        return original(*args, **kwargs)
    # An unknown bandwidth means grouped_mm. `generate` captures compiled decoding in a CUDA graph, which that breaks.
    return (TYPICAL_BANDWIDTH if torch.compiler.is_compiling() else UNKNOWN_BANDWIDTH), False


def is_before_torch_2_11() -> bool:
    """Its nightlies included, since the early ones lack the attributes too."""
    build = torch_build()
    return not (build and build.release) or build.release < (2, 11) or build.version.startswith(("2.11.0a", "2.11.0.d"))


PATCH = Patch(
    id="moe-device-properties",
    summary="Run MoE models where torch does not report memory bandwidth",
    library=TRANSFORMERS,
    releases=Releases(since="5.27.0", tested_through="5.27.1"),
    relies_on=("transformers.integrations.moe:get_best_experts_implementation",),
    could_act=is_before_torch_2_11,
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    wraps={Entry("transformers.integrations.moe:_DEVICE_STRATEGIES", "rocm"): rocm_strategy},
    when="where torch does not report the memory's clock and bus width",
    symptom="Every forward of a mixture-of-experts model on an AMD GPU raises "
    "`'torch._C._CudaDeviceProperties' object has no attribute 'memory_clock_rate'`.",
    cause="The default experts implementation, `auto`, estimates the GPU's bandwidth from `memory_clock_rate` and "
    "`memory_bus_width`. ROCm builds of torch have neither before 2.11.",
    log_patterns=(r"object has no attribute 'memory_(clock_rate|bus_width)'",),
    upstream="https://github.com/pytorch/pytorch/pull/170572",
)
