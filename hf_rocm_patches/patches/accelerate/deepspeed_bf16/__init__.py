"""A backport: from 1.14, accelerate has DeepSpeed reduce bf16 gradients in fp32 on ROCm."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import is_installed
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._deepspeed_fp32 import communicate_in_fp32
from hf_rocm_patches.patches.accelerate import ACCELERATE


def set_mixed_precision(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    # DeepSpeed runs in bf16 under fp8 too.
    if argument(args, kwargs, 1, "mixed_precision") in ("bf16", "fp8"):
        communicate_in_fp32(argument(args, kwargs, 0, "self").deepspeed_config, PATCH.id)
    return result


PATCH = Patch(
    id="deepspeed-bf16",
    summary="Reduce DeepSpeed's bf16 gradients in fp32",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", fixed_in="1.14.0"),
    could_act=lambda: is_installed("deepspeed"),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={"accelerate.utils.dataclasses:DeepSpeedPlugin.set_mixed_precision": set_mixed_precision},
    when="with bf16 or fp8 mixed precision, where the config has no communication_data_type",
    symptom='With DeepSpeed and `mixed_precision="bf16"` on ROCm, every weight can turn to NaN with no error.',
    cause=(
        "DeepSpeed reduces gradients in bf16 by default. Upstream attributes the NaNs to an overflow in that "
        "collective, which no loss scaler is there to catch."
    ),
    upstream="https://github.com/huggingface/accelerate/pull/4025",
)
