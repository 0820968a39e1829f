"""Three of transformers' quantizers refuse older NVIDIA GPUs by compute capability, and let AMD's through."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, Target, caution
from hf_rocm_patches.hardware import device_architecture
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def validate_nvfp4(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    quantizer = argument(args, kwargs, 0, "self")
    if gpu := device_architecture(quantizer.quantization_device):
        _object(quantizer, RuntimeError, f"NVFP4 requires an NVIDIA Blackwell GPU, and this is AMD's {gpu.name}")


def validate_fbgemm(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    quantizer, gpu = argument(args, kwargs, 0, "self"), device_architecture()
    # Weights that FBGEMM quantizes itself are in its own format, which it may emulate on an older Instinct GPU.
    if gpu and gpu.fp8 is None and (quantizer.pre_quantized or not gpu.is_cdna):
        _object(quantizer, ValueError, f"FBGEMM's FP8 models require a GPU with FP8, and {gpu.name} has none here")


def validate_fp_quant(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    from hf_rocm_patches.patches.transformers._triton_fp8 import why_not_compiled

    original(*args, **kwargs)
    quantizer = argument(args, kwargs, 0, "self")
    config = quantizer.quantization_config
    gpu = device_architecture() if config.pseudoquantization and config.forward_dtype == "nvfp4" else None
    if gpu and (obstacle := why_not_compiled(gpu, multiplies=False)):
        reason = f"{obstacle}, which pseudoquantization needs for NVFP4 but not for MXFP4"
        _object(quantizer, ValueError, reason, quantizes_later=config.store_master_weights)


def _object(quantizer: Any, kind: type[Exception], reason: str, *, quantizes_later: bool = False) -> None:
    """Quantizing runs the kernels. A quantized checkpoint can be loaded, edited and saved without them."""
    if not (quantizer.pre_quantized or quantizes_later):
        raise kind(f"{reason}. HF_ROCM_PATCHES_DISABLE={PATCH.id} turns this check off.")
    caution(PATCH.id, f"{reason}. The model is loaded, but expect its forward pass to fail")


def _gate(module: str, quantizer: str, *, optional: bool = False) -> Target:
    return Target(f"transformers.quantizers.quantizer_{module}:{quantizer}.validate_environment", optional=optional)


PATCH = Patch(
    id="quantizer-gates",
    summary="Name the GPU as the cause where NVFP4 or FBGEMM FP8 cannot run",
    library=TRANSFORMERS,
    releases=Releases(since="4.55.0", tested_through="5.27.1"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="with NVFP4, FBGEMM's FP8 or FP-Quant's NVFP4 on a GPU that cannot run it",
    symptom=(
        "`from_pretrained` accepts `NVFP4Config` on a Radeon, or an FBGEMM FP8 checkpoint on an MI250X. It fails "
        "later, in a kernel or while looking for one, with an error that does not say that the GPU is the cause."
    ),
    cause=(
        "These quantizers refuse a GPU by its compute capability. ROCm reports 9 for an Instinct GPU, which reads as "
        "Hopper, and 10 or more for a Radeon, which reads as Blackwell."
    ),
    upstream="https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/quantizers/quantizer_nvfp4.py",
    wraps={
        _gate("nvfp4", "NVFP4HfQuantizer", optional=True): validate_nvfp4,
        _gate("fbgemm_fp8", "FbgemmFp8HfQuantizer"): validate_fbgemm,
        _gate("fp_quant", "FPQuantHfQuantizer"): validate_fp_quant,
    },
)
