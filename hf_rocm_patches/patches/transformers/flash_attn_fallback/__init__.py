"""Without flash-attn, transformers looks on the Hub for a FlashAttention 2 that has no build for ROCm."""

import os
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases
from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS

FLASH = "flash_attention_2"
WITHOUT_ROCM_BUILD = ("kernels-community/flash-attn", "kernels-community/flash-attn2")


def check_attention(original: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    try:
        return original(*args, **kwargs)
    except ImportError as error:
        model, asked = argument(args, kwargs, 0, "self"), argument(args, kwargs, 1, "attn_implementation")
        if asked not in (FLASH, f"paged|{FLASH}") or not _falls_back_to_cuda(model, asked):
            raise
        raise ImportError(
            f"{FLASH} needs the flash-attn package, which is not installed or not usable here, and the kernel from "
            'the Hub that transformers takes in its place has no build for ROCm. Pass attn_implementation="sdpa", '
            "install ROCm's flash-attn (https://github.com/ROCm/flash-attention), or move to transformers 5.20 or "
            f"later, which takes a kernel for ROCm. HF_ROCM_PATCHES_DISABLE={PATCH.id} turns this message off."
        ) from error


def _falls_back_to_cuda(model: Any, asked: str) -> bool:
    from transformers import modeling_utils

    # A model with a list that lacks it is given the first of that list.
    compatible = getattr(model, "_compatible_flash_implementations", None) or [FLASH]
    if hasattr(modeling_utils, "FLASH_ATTN_KERNEL_FALLBACK"):
        fallback = modeling_utils.FLASH_ATTN_KERNEL_FALLBACK.get(FLASH)
    else:  # transformers 4, where paged attention has no fallback.
        fallback = WITHOUT_ROCM_BUILD[0] if asked == FLASH else None
    return (
        is_rocm_available()
        and getattr(model, "_supports_flash_attn", None) is True
        and FLASH in compatible
        and fallback in WITHOUT_ROCM_BUILD
        and f"{fallback}=" not in os.environ.get("LOCAL_KERNELS", "")  # The user's own build of it.
        and modeling_utils.is_kernels_available()
        and not _has_flash_attn(modeling_utils)
    )


def _has_flash_attn(modeling_utils: Any) -> bool:
    """Asked where transformers asks, which depends on its release."""
    if matrix := getattr(modeling_utils, "FLASH_ATTENTION_COMPATIBILITY_MATRIX", None):
        return matrix[2]["general_availability_check"]()
    return modeling_utils.is_flash_attn_2_available()


PATCH = Patch(
    id="flash-attn-fallback",
    summary="Say what to do where flash_attention_2 has no flash-attn",
    library=TRANSFORMERS,
    releases=Releases(since="4.56.0", fixed_in="5.20.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="with flash_attention_2, where `kernels` is installed and flash-attn is not",
    symptom=(
        'With `attn_implementation="flash_attention_2"` and no flash-attn, transformers asks the Hub for a kernel. '
        "It then fails with an error that leads to the CUDA build of flash-attn."
    ),
    cause="transformers falls back to `kernels-community/flash-attn2`, which has no build for ROCm.",
    upstream="https://github.com/huggingface/transformers/blob/v5.20.0/src/transformers/modeling_flash_attention_utils.py",
    wraps={"transformers.modeling_utils:PreTrainedModel._check_and_adjust_attn_implementation": check_attention},
)
