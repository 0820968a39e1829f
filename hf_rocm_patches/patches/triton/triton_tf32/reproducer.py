"""Launches a kernel that asks for TF32, on this GPU or on a faked gfx90a."""

from collections.abc import Callable

from hf_rocm_patches.patches.triton._reproduction import fake_driver, use_empty_cache
from hf_rocm_patches.testing import Reproducer, bug_raises, claim_gpu, real_amd_gpu, relative_error


def run() -> str:
    import torch

    use_empty_cache()
    gpu = real_amd_gpu()
    device = "cuda" if gpu and gpu.name != "gfx942" else "cpu"
    claim_gpu() if device == "cuda" else fake_driver("gfx90a")
    from hf_rocm_patches.patches.triton._reproduction_kernels import product

    left, right, out = torch.randn(3, 16, 16, device=device)
    with bug_raises(Exception, "input_precision must be one of", observed="failure"):
        _raising_the_cause(lambda: product[(1,)](left, right, out, 16, SIDE=16, STEP=16, PRECISION="tf32"))
    if device == "cuda" and (error := relative_error(out, left @ right.T)) > 1e-3:
        raise AssertionError(f"the product is {error:.1%} off")
    return "a kernel that asks for TF32 is compiled and launched"


def _raising_the_cause(launch: Callable[[], object]) -> None:
    """Older releases show only the kernel's line in the message."""
    from triton.compiler.errors import CompilationError

    try:
        launch()
    except CompilationError as error:
        raise error.__cause__ or error from None


REPRODUCER = Reproducer(run=run, alongside=("triton-buffer-ops",), preload=("torch",), side_by_side=True)
