"""Trains through a fused kernel whose output is turned to zeros, as is reported of builds that lack its image."""

from hf_rocm_patches.hardware.aotriton import has_fused_attention
from hf_rocm_patches.patches.torch._attention_reproduction import (
    causal_attention_is_right,
    cpu_in_the_place_of,
    device_that,
    faulty_kernels,
)
from hf_rocm_patches.testing import Reproducer, simulated

STAND_IN = "gfx1151"


def run() -> str:
    device = device_that(lambda gpu: gpu.is_rdna and has_fused_attention(gpu), STAND_IN)
    import torch
    from torch.nn.attention import SDPBackend

    torch.manual_seed(0)
    inputs = [torch.randn(1, 4, 128, 64).to(device, torch.float16).requires_grad_() for _ in range(3)]
    if torch._fused_sdp_choice(*inputs, is_causal=True) == int(SDPBackend.MATH):  # This GPU's kernels are off.
        inputs = [tensor.detach().to(cpu_in_the_place_of(STAND_IN)).requires_grad_() for tensor in inputs]
    simulated.append("a kernel that returns zeros")
    with faulty_kernels(forward=lambda results, _: results[0].zero_()):
        output = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        causal_attention_is_right(inputs, output, tolerance=2e-3)
    return "the output and the gradients are right, though the fused kernel returns zeros"


REPRODUCER = Reproducer(run=run, side_by_side=True)
