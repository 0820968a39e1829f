"""A job that calls `deepspeed.initialize` itself, or through Lightning, passes accelerate's workaround by."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, is_turned_off
from hf_rocm_patches.patches._deepspeed_fp32 import KEY, announce_fp32, enables_bf16
from hf_rocm_patches.patches.deepspeed import DEEPSPEED


def communication_data_type(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    chosen = original(*args, **kwargs)
    config, *other_key = *args, *kwargs.values()  # With a second argument, it reads sequence parallelism's key.
    if other_key or KEY in config or not enables_bf16(config) or is_turned_off("deepspeed-bf16-config"):
        return chosen
    if _is_for_zero_init():
        return chosen
    import torch

    announce_fp32(PATCH.id)
    return torch.float32


def _is_for_zero_init() -> bool:
    """That reduces no gradients, and `from_pretrained` runs it before accelerate has completed the config."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "deepspeed.runtime.zero.partition_parameters" in callers


PATCH = Patch(
    id="deepspeed-bf16-engine",
    summary="Reduce bf16 gradients in fp32 when DeepSpeed is started without accelerate",
    library=DEEPSPEED,
    releases=Releases(since="0.15.0", tested_through="0.20.4"),
    relies_on=("deepspeed.runtime.engine:DeepSpeedEngine.communication_data_type",),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={"deepspeed.runtime.config:get_communication_data_type": communication_data_type},
    when="where DeepSpeed's config enables bf16 and has no communication_data_type, "
    "unless deepspeed-bf16-config is turned off",
    symptom="On ROCm, every weight can turn to NaN with no error when `deepspeed.initialize` is called with bf16, "
    "directly or by Lightning's `DeepSpeedStrategy`.",
    cause="DeepSpeed reduces gradients in bf16 by default. The workaround, fp32 communication, is accelerate's, and "
    "these jobs do not use accelerate.",
    upstream="https://github.com/huggingface/accelerate/pull/4025",
)
