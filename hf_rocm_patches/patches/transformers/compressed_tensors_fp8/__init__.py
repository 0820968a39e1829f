"""transformers picks its e4m3fn kernel for compressed-tensors checkpoints by NVIDIA's compute capability."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, may_bypass, warn
from hf_rocm_patches.hardware import is_installed
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches._fp8 import SCALED_MM_REFUSED, gpu_without_e4m3fn, may_lack_e4m3fn
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def forward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    layer, input = argument(args, kwargs, 0, "self"), argument(args, kwargs, 1, "input")
    if len(args) + len(kwargs) != 2 or not getattr(input, "is_cuda", False) or not _must_dequantize(input.device):
        return original(*args, **kwargs)
    import torch

    from hf_rocm_patches.patches.transformers._dequantized import dequantized

    weight = dequantized(layer.weight, layer.weight_scale.t(), input.dtype)
    return torch.nn.functional.linear(input, weight, None if layer.bias is None else layer.bias.to(input.dtype))


@compile_time_constant
def _must_dequantize(device: Any) -> bool:
    if not ((gpu := gpu_without_e4m3fn(device)) and may_bypass(PATCH.id)):
        return False
    warn(
        PATCH.id,
        f"{gpu} cannot multiply float8_e4m3fn, so FP8 weights are dequantized in every pass, which is slower. "
        "For speed at twice the memory, leave out use_optimized_inference=True",
    )
    return True


PATCH = Patch(
    id="compressed-tensors-fp8",
    summary="Run FP8 checkpoints without a kernel that the GPU lacks",
    library=TRANSFORMERS,
    releases=Releases(since="5.15.0", tested_through="5.27.1"),
    # Where upstream would teach the kernel another format, after which ours would waste time.
    relies_on=("transformers.integrations.compressed_tensors:_scaled_mm_rowwise",),
    could_act=lambda: is_installed("compressed_tensors") and may_lack_e4m3fn(),
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="in a forward pass with use_optimized_inference=True on a GPU without OCP FP8",
    symptom=(
        "A compressed-tensors FP8 checkpoint loads with `use_optimized_inference=True`, and its first forward pass "
        "fails in the FP8 matmul. This affects every AMD GPU before the MI350 and RDNA4, the MI300 included."
    ),
    cause=(
        "transformers uses its FP8 kernel wherever the compute capability is 8.9 or more, which is true of every AMD "
        "GPU. The kernel hard-codes `float8_e4m3fn`, and the MI300 has only the fnuz formats."
    ),
    log_patterns=(SCALED_MM_REFUSED,),
    upstream=(
        "https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/quantizers/"
        "quantizer_compressed_tensors.py"
    ),
    wraps={"transformers.integrations.compressed_tensors:CompressedTensorsFP8Linear.forward": forward},
)
