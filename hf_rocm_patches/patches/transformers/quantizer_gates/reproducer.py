"""transformers' quantizers accept a Radeon for formats that it cannot run."""

from typing import Any

from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer
from hf_rocm_patches.testing.low_precision import affected_gpu
from hf_rocm_patches.testing.simulation import ensure_installed


def refusal(config: Any, *, pre_quantized: bool, device: int = 0) -> str | None:
    """The error of the check that `from_pretrained` makes before it reads any weight."""
    from transformers.quantizers import AutoHfQuantizer

    try:
        AutoHfQuantizer.from_config(config, pre_quantized=pre_quantized).validate_environment(device_map={"": device})
    except (RuntimeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def run() -> str:
    gpu = affected_gpu(lambda gpu: gpu.is_rdna and gpu.fp8 is None, else_fake="gfx1100")
    ensure_installed("fbgemm_gpu")
    import transformers
    from transformers.utils import is_kernels_available

    errors = {"FBGEMM's FP8": refusal(transformers.FbgemmFp8Config(), pre_quantized=False)}
    if hasattr(transformers, "NVFP4Config") and is_kernels_available():
        errors["NVFP4"] = refusal(transformers.NVFP4Config(), pre_quantized=False)
    if accepted := [method for method, error in errors.items() if error is None]:
        raise BugReproduced(f"{gpu.name} is accepted for {' and '.join(accepted)}")
    if not all(gpu.name in str(error) for error in errors.values()):
        raise AssertionError(f"refused for another reason than the GPU: {errors}")
    return f"{gpu.name} is refused for {' and '.join(errors)}"


REPRODUCER = Reproducer(run=run, requires=("accelerate",), preload=TORCH, side_by_side=True)
