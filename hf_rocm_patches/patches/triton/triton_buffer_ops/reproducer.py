"""On RDNA1, sees whether a kernel writes its output. Elsewhere, reads the code that a faked gfx1010 would get."""

import os

from hf_rocm_patches.patches.triton._reproduction import fake_driver, use_empty_cache
from hf_rocm_patches.testing import BugReproduced, CannotRun, FaultAbsent, Reproducer, claim_gpu, real_amd_gpu


def run() -> str:
    import torch

    os.environ.pop("AMDGCN_USE_BUFFER_OPS", None)
    use_empty_cache()
    gpu = real_amd_gpu()
    device = "cuda" if gpu and gpu.family == "RDNA1" else "cpu"
    claim_gpu() if device == "cuda" else fake_driver("gfx1010")
    from hf_rocm_patches.patches.triton._reproduction_kernels import add_one

    values = torch.zeros(256, device=device)
    try:
        has_buffer_ops = "buffer_store" in add_one[(1,)](values, SIZE=256).asm["amdgcn"]
    except RuntimeError as error:
        if "PassManager::run failed" not in str(error):
            raise
        raise CannotRun("this build of Triton cannot compile for RDNA1") from error
    if device == "cpu":
        if has_buffer_ops:
            raise BugReproduced("the kernel for gfx1010 stores with a buffer operation", observed="decision")
        return "the kernel for gfx1010 has no buffer operation"
    if not values.eq(1).all():
        raise BugReproduced("the kernel ran and did not write its output", observed="failure")
    return FaultAbsent("buffer operations write their output") if has_buffer_ops else "the kernel writes its output"


REPRODUCER = Reproducer(run=run, preload=("torch",), side_by_side=True)
