"""Triton's own driver and launcher on the real HIP, which has the last word on a launch."""

import pytest

from tools.overlays import python_path

JOB = """
import torch
from tools.vgpu import hip

hip.attach_torch()
from hf_rocm_patches.patches.triton._reproduction_kernels import add_one, product

class Buffer:
    dtype, pointer = torch.float16, hip.malloc().value
    data_ptr = lambda self: self.pointer
    ptr_range = lambda self: 1 << 20

data = Buffer()
for _ in range(2):
    {launch}
hip.synchronize()
"""
PRODUCT = "product[(1,)](data, data, data, 1024, SIDE=64, STEP=128, PRECISION={!r}, num_stages={})"


def run(rig, launch, release="triton==3.7.1", **variables):
    return rig.python(JOB.format(launch=launch), path=python_path(release), VGPU_LOG="1", **variables)


@pytest.mark.parametrize(
    ("patch", "launch", "refusal", "dispatch"),
    [
        ("triton-launch-limits", "add_one[(1,)](data, SIZE=4096, num_warps=32)", "threads", "block=1024 add_one"),
        ("triton-launch-limits", PRODUCT.format("ieee", 5), "out of resource: shared memory", "block=256 product"),
        ("triton-tf32", PRODUCT.format("tf32", 1), "input_precision must be one of", "block=256 product"),
    ],
    ids=["warps", "stages", "tf32"],
)
def test_a_refused_kernel_is_dispatched(debian_rig_with, patch, launch, refusal, dispatch):
    rig = debian_rig_with("gfx90a")
    status, output = run(rig, launch, HF_ROCM_PATCHES_DISABLE=patch)
    assert status == 1 and refusal in output and dispatch not in output, output
    status, output = run(rig, launch)
    assert status == 0 and output.count(dispatch) == 2 and output.count(f"hf_rocm_patches: {patch}:") == 1, output


def test_rdna1_dispatches_a_kernel_without_buffer_operations_after_stock_has_cached_one(debian_rig_with):
    rig, launch = debian_rig_with("gfx1010"), "print('buffer_store' in add_one[(1,)](data, SIZE=256).asm['amdgcn'])"
    assert "True" in run(rig, launch, HF_ROCM_PATCHES_DISABLE="triton-buffer-ops")[1]
    status, output = run(rig, launch)
    assert status == 0 and "False" in output and output.count("block=128 add_one") == 2, output
