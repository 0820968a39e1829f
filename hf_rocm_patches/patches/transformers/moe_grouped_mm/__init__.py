"""transformers reads an AMD GPU's ISA version as an NVIDIA compute capability, and calls a kernel that is not there."""

import functools
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, may_bypass, warn
from hf_rocm_patches.hardware import TorchBuild, torch_build
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._compiling import compile_time_constant, is_exporting
from hf_rocm_patches.patches.transformers import TRANSFORMERS
from hf_rocm_patches.patches.transformers._moe.defects import (
    AFFECTED_BUILDS,
    GROUPED_MM_LOG_PATTERNS,
    GROUPED_MM_SYMPTOM,
    grouped_mm_defect,
    may_lack_grouped_mm,
)


@compile_time_constant
def needs_fallback(device: Any) -> bool:
    return device.type == "cuda" and _is_defective(torch_build())


@functools.cache
def _is_defective(build: TorchBuild | None) -> bool:
    import torch

    defect = grouped_mm_defect(build)
    if defect and hasattr(torch, "_grouped_mm"):  # Without that function, transformers falls back by itself.
        warn(PATCH.id, f"{defect}, so the experts run one after another, which may be slower")
    return defect is not None


def can_use_grouped_mm(original: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    return original(*args, **kwargs) and not needs_fallback(argument(args, kwargs, 1, "weight").device)


def grouped_mm(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import torch

    input, weight = argument(args, kwargs, 0, "input"), argument(args, kwargs, 1, "weight")
    offs = argument(args, kwargs, 2, "offs")
    are_tensors = isinstance(input, torch.Tensor) and isinstance(weight, torch.Tensor) and offs is not None
    if not (are_tensors and len(args) + len(kwargs) == 3 and needs_fallback(weight.device)):
        return original(*args, **kwargs)
    input = input.to(weight.dtype)  # They differ under autocast. Through 5.15 only the kernel's input is cast.
    # An exported program must load without this package, so it keeps transformers' own operator.
    if not torch.compiler.is_compiling() or is_exporting() or not may_bypass(PATCH.id):
        return original(input, weight, offs)
    from hf_rocm_patches.patches.transformers.moe_grouped_mm.compilable_fallback import grouped_mm_fallback

    return grouped_mm_fallback(input, weight, offs)


PATCH = Patch(
    id="moe-grouped-mm",
    summary="Use transformers' MoE fallback where grouped_mm cannot run",
    library=TRANSFORMERS,
    releases=Releases(since="5.3.0", tested_through="5.27.1"),
    carry=Carry.NEVER,
    could_act=may_lack_grouped_mm,
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={
        "transformers.integrations.moe:_can_use_grouped_mm": can_use_grouped_mm,
        "transformers.integrations.moe:_grouped_mm": grouped_mm,
    },
    when=f"for experts on a GPU, on {AFFECTED_BUILDS}",
    symptom=GROUPED_MM_SYMPTOM,
    cause="transformers calls `torch._grouped_mm` wherever the function exists and the GPU passes a test for NVIDIA "
    "compute capabilities, as AMD GPUs do. Some ROCm builds have the function, but no working kernel behind it.",
    log_patterns=GROUPED_MM_LOG_PATTERNS,
    upstream="https://github.com/pytorch/pytorch/issues/161366",
)
