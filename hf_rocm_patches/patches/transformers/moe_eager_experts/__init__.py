"""Early transformers 5 selects grouped_mm by torch's version alone, and has no fallback for it."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, may_bypass, warn
from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.patches._calls import argument, fits
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches.transformers import TRANSFORMERS
from hf_rocm_patches.patches.transformers._moe.defects import (
    AFFECTED_BUILDS,
    GROUPED_MM_LOG_PATTERNS,
    GROUPED_MM_SYMPTOM,
    grouped_mm_defect,
    may_lack_grouped_mm,
)


def grouped_linear(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    device = getattr(argument(args, kwargs, 1, "weight"), "device", None)
    if getattr(device, "type", None) == "cuda" and _is_defective() and fits(original, args, kwargs):
        return _one_after_another(*args, **kwargs)
    return original(*args, **kwargs)


@compile_time_constant
def _is_defective() -> bool:
    if not ((defect := grouped_mm_defect(torch_build())) and may_bypass(PATCH.id)):
        return False
    warn(PATCH.id, f"{defect}, so the experts run one after another, which may be slower")
    return True


def _one_after_another(input: Any, weight: Any, bias: Any = None, offs: Any = None, is_transposed: bool = False) -> Any:
    """`offs` says where each expert's rows of `input` end. Rows beyond the last belong to another rank's experts."""
    import torch

    *groups, elsewhere = input.to(weight.dtype).tensor_split(offs.tolist())
    matrices = weight if is_transposed else weight.transpose(-2, -1)
    products = torch.cat([rows @ matrix for rows, matrix in zip(groups, matrices.unbind(), strict=True)])
    output = torch.nn.functional.pad(products, (0, 0, 0, len(elsewhere))) if len(elsewhere) else products
    return output if bias is None else output + bias


PATCH = Patch(
    id="moe-eager-experts",
    summary="Run experts one after another where grouped_mm cannot run",
    library=TRANSFORMERS,
    releases=Releases(since="5.0.0", fixed_in="5.3.0"),
    carry=Carry.NEVER,
    could_act=may_lack_grouped_mm,
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={"transformers.integrations.moe:_grouped_linear": grouped_linear},
    when=f"for experts on a GPU, on {AFFECTED_BUILDS}",
    symptom=GROUPED_MM_SYMPTOM,
    cause="transformers selects the `grouped_mm` experts on any torch from 2.9 on. Some ROCm builds have "
    "`torch._grouped_mm`, but no working kernel behind it.",
    log_patterns=GROUPED_MM_LOG_PATTERNS,
    upstream="https://github.com/pytorch/pytorch/issues/161366",
)
