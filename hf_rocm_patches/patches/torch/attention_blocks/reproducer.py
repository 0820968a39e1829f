"""Trains through one large call on the math back end, and counts what is kept for the backward pass."""

from typing import Any

from hf_rocm_patches.patches.torch._attention_reproduction import causal_attention_is_right, device_that
from hf_rocm_patches.patches.torch.attention_blocks import concerns
from hf_rocm_patches.testing import BugReproduced, Reproducer

HEADS, TOKENS = 16, 1536


def run() -> str:
    device = device_that(concerns, stand_in="gfx1030")
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    kept = []

    def keep(tensor: Any) -> Any:
        kept.append(tensor.nbytes)
        return tensor.detach()

    torch.manual_seed(0)
    inputs = [torch.randn(1, HEADS, TOKENS, 16).to(device, torch.float16).requires_grad_() for _ in range(3)]
    with sdpa_kernel(SDPBackend.MATH), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        output = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
    if max(kept) >= HEADS * TOKENS**2:
        raise BugReproduced(f"attention keeps all its scores, {max(kept) >> 20} MiB for {TOKENS} tokens")
    causal_attention_is_right(inputs, output, tolerance=2e-3)
    return f"attention keeps {sum(kept) >> 20} MiB for {TOKENS} tokens, and its output and gradients are right"


REPRODUCER = Reproducer(run=run, side_by_side=True)
