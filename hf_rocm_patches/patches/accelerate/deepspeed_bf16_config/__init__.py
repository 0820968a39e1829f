"""accelerate's bf16 workaround for ROCm reads `mixed_precision`, but DeepSpeed's config alone can turn bf16 on."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import is_installed
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._deepspeed_fp32 import communicate_in_fp32, enables_bf16
from hf_rocm_patches.patches.accelerate import ACCELERATE


def process_config(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    config = getattr(argument(args, kwargs, 0, "self"), "deepspeed_config", None)
    processed = argument(args, kwargs, 3, "config")  # It calls itself for each section, while it iterates.
    if (processed is None or processed is config) and isinstance(config, dict) and enables_bf16(config):
        communicate_in_fp32(config, PATCH.id)
    return result


PATCH = Patch(
    id="deepspeed-bf16-config",
    summary="Reduce gradients in fp32 when DeepSpeed's config turns bf16 on",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    # Where accelerate keeps its own workaround. Once it drops that, ours must not go on doubling the traffic.
    relies_on=("accelerate.utils.dataclasses:DeepSpeedPlugin.set_mixed_precision",),
    could_act=lambda: is_installed("deepspeed"),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={"accelerate.utils.dataclasses:DeepSpeedPlugin.deepspeed_config_process": process_config},
    when="where the final config enables bf16 and has no communication_data_type",
    symptom=(
        "On ROCm, every weight can turn to NaN with no error when bf16 is set in the DeepSpeed config rather than "
        "through `mixed_precision`."
    ),
    cause=(
        "accelerate's workaround, fp32 communication, looks only at `mixed_precision`. It misses bf16 in a config dict "
        "or file, a config that is edited later, and Trainer's `bf16_full_eval`."
    ),
    upstream="https://github.com/huggingface/accelerate/pull/4025",
)
