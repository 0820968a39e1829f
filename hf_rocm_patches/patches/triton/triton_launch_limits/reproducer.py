"""Launches a kernel with 2,048 threads, on this GPU or on a faked gfx942."""

from hf_rocm_patches.patches.triton._reproduction import fake_driver, launches, use_empty_cache
from hf_rocm_patches.testing import Reproducer, bug_raises, claim_gpu, real_amd_gpu


def run() -> str:
    import torch

    use_empty_cache()
    if gpu := real_amd_gpu():
        claim_gpu()
    else:
        fake_driver("gfx942")
    from hf_rocm_patches.patches.triton._reproduction_kernels import add_one

    warps = 64 if gpu and gpu.capability[0] > 9 else 32
    values = torch.zeros(4096, device="cuda" if gpu else "cpu")
    with bug_raises(Exception, r"out of resource: threads|Code: 1, Mess+age: invalid argument", observed="failure"):
        kernel = add_one[(1,)](values, SIZE=4096, num_warps=warps)
    if not (values.eq(1).all() if gpu else launches):
        raise AssertionError("the kernel did not run")
    return f"a kernel that asks for {warps} warps is launched with {kernel.metadata.num_warps}"


REPRODUCER = Reproducer(run=run, alongside=("triton-buffer-ops",), preload=("torch",), side_by_side=True)
