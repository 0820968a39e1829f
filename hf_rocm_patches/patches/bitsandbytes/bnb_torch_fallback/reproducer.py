"""Quantizes a weight and multiplies by it, on a GPU that bitsandbytes' library lacks: this one, or a faked gfx906."""

import os
from typing import Any

from hf_rocm_patches.patches.bitsandbytes._library import why_unusable
from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu, on_the_gpu_backend
from hf_rocm_patches.testing import (
    TORCH,
    BugReproduced,
    CannotRun,
    Reproducer,
    bug_raises,
    claim_gpu,
    fake_gpu,
    fake_rocm_build,
    real_amd_gpu,
    relative_error,
    suspect_step,
)

TOLERANCE = 0.2  # Four bits cost about 0.1.


def run() -> str:
    if real_amd_gpu():
        return _on_the_gpu()
    os.environ.pop("BNB_ROCM_VERSION", None)  # It describes this machine, not the simulated one.
    fake_rocm_build()
    fake_gpu("gfx906")
    if (library := import_on_fake_gpu()) is None:
        raise CannotRun("this build of bitsandbytes has no library for the simulated ROCm release")
    with on_the_gpu_backend() as launched:
        error = _error_of_product("cpu")
    if launched:
        raise BugReproduced(f"{launched[0]} is launched, which {library} lacks for gfx906", observed="decision")
    return _checked(error)


def _on_the_gpu() -> str:
    import bitsandbytes  # noqa: F401 - it loads the library

    if not why_unusable():
        raise CannotRun("bitsandbytes' library has kernels for this GPU")
    claim_gpu()
    with suspect_step("bitsandbytes' first kernel"), bug_raises(RuntimeError, "native library", observed="failure"):
        return _checked(_error_of_product("cuda"))


def _error_of_product(device: str) -> Any:
    import bitsandbytes as bnb
    import torch

    inputs, weight = torch.randn(16, 256, device=device), torch.randn(128, 256, device=device)
    packed, state = bnb.functional.quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
    return relative_error(bnb.matmul_4bit(inputs, packed.t(), state), inputs @ weight.T)


def _checked(error: float) -> str:
    if error > TOLERANCE:
        raise AssertionError(f"the 4-bit product is {error:.0%} off")
    return f"without bitsandbytes' kernels, a 4-bit product is within {error:.0%} of the exact one"


REPRODUCER = Reproducer(run=run, alongside=("bnb-rocm-library",), preload=TORCH, side_by_side=True)
