"""diffusers takes a Radeon for Blackwell, and gives it 4-bit kernels that only NVIDIA's GPUs run."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Binding, Evidence, Patch, Releases, warn
from hf_rocm_patches.hardware import device_architecture, may_have_gpu
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches.diffusers import DIFFUSERS


def is_flashinfer_available(original: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    """BFL's NVFP4 layer asks this in each forward pass on a GPU, and dequantizes where the answer is no."""
    return original(*args, **kwargs) and not _passes_for_blackwell()


@compile_time_constant
def _passes_for_blackwell() -> bool:
    gpu = device_architecture()
    if gpu is None or gpu.capability[0] < 10:
        return False
    warn(PATCH.id, f"FlashInfer has no NVFP4 kernel for {gpu.name}, so NVFP4 weights are dequantized in every pass")
    return True


def validate_nunchaku(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    if gpu := device_architecture():
        raise ValueError(
            f"Loading Nunchaku checkpoints requires an NVIDIA GPU, and this is AMD's {gpu.name}. "
            f"HF_ROCM_PATCHES_DISABLE={PATCH.id} turns this check off."
        )


PATCH = Patch(
    id="diffusers-nvfp4",
    summary="Keep Blackwell's 4-bit kernels off Radeon GPUs",
    library=DIFFUSERS,
    releases=Releases(since="0.40.0", tested_through="0.43.0"),
    could_act=lambda: may_have_gpu(lambda architecture: architecture.capability[0] >= 10),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="with a Nunchaku checkpoint, or a BFL NVFP4 one beside FlashInfer",
    symptom=(
        "On a Radeon, a BFL `nvfp4` checkpoint fails in its first forward pass if FlashInfer is installed. A Nunchaku "
        "checkpoint is accepted, and fails when its CUDA kernels are fetched."
    ),
    cause="diffusers takes a compute capability of 10 or more for Blackwell, and ROCm reports that for every Radeon.",
    upstream="https://github.com/huggingface/diffusers/blob/v0.43.0/src/diffusers/quantizers/bfl/utils.py",
    wraps={
        Binding("diffusers.quantizers.bfl.utils:is_flashinfer_available", optional=True): is_flashinfer_available,
        "diffusers.quantizers.nunchaku.nunchaku_quantizer:NunchakuLiteQuantizer.validate_environment": (
            validate_nunchaku
        ),
    },
)
