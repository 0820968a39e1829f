"""diffusers picks its e4m3fn kernel for BFL checkpoints by NVIDIA's compute capability."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, may_bypass, warn
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches._fp8 import SCALED_MM_REFUSED, gpu_without_e4m3fn, may_lack_e4m3fn
from hf_rocm_patches.patches.diffusers import DIFFUSERS


def forward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    layer, inputs = argument(args, kwargs, 0, "self"), argument(args, kwargs, 1, "inputs")
    if len(args) + len(kwargs) != 2 or not getattr(inputs, "is_cuda", False) or not _must_dequantize(inputs.device):
        return original(*args, **kwargs)
    import torch
    from diffusers.quantizers.bfl.utils import dequantize_fp8r

    weight = dequantize_fp8r(layer.weight, layer.weight_scale)
    return torch.nn.functional.linear(inputs, weight.to(layer.compute_dtype), layer.bias)


@compile_time_constant
def _must_dequantize(device: Any) -> bool:
    if not ((gpu := gpu_without_e4m3fn(device)) and may_bypass(PATCH.id)):
        return False
    warn(PATCH.id, f"{gpu} cannot multiply float8_e4m3fn, so FP8 weights are dequantized in every pass")
    return True


PATCH = Patch(
    id="diffusers-fp8",
    summary="Run BFL FP8 checkpoints without a kernel that the GPU lacks",
    library=DIFFUSERS,
    releases=Releases(since="0.42.0", tested_through="0.43.0"),
    relies_on=("diffusers.quantizers.bfl.utils:dequantize_fp8r",),
    could_act=may_lack_e4m3fn,
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="on a GPU without OCP FP8",
    symptom=(
        "An `fp8r` checkpoint loads with `BFLQuantizationConfig`, and its first forward pass fails in "
        "`torch._scaled_mm`. This affects every AMD GPU before the MI350 and RDNA4, the MI300 included."
    ),
    cause=(
        "`BFLFP8RLinear` uses an FP8 matmul wherever the compute capability is 8.9 or more, which is true of every AMD "
        "GPU. It hard-codes `float8_e4m3fn`, and the MI300 has only the fnuz formats."
    ),
    log_patterns=(SCALED_MM_REFUSED,),
    upstream="https://github.com/huggingface/diffusers/blob/v0.43.0/src/diffusers/quantizers/bfl/utils.py",
    wraps={"diffusers.quantizers.bfl.utils:BFLFP8RLinear.forward": forward},
)
