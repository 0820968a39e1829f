"""Which calls go to the blocks, and their place in autograd's graph."""

import functools
import math
import os
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from hf_rocm_patches.engine import inform, warn
from hf_rocm_patches.hardware import Architecture
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL, is_experimental, reported_wrong
from hf_rocm_patches.patches.torch._attention import blocks, surroundings
from hf_rocm_patches.patches.torch._attention.call import MATH, Call, copy_of_mask
from hf_rocm_patches.patches.torch._attention.dispatch import architecture_of

_ID = "attention-blocks"
LARGE = 1 << 25
"""Scores in one call: 128 MiB in float32, of which the math back end holds two to four at a time."""
LARGE_ON_ANY_GPU = 1 << 27
"""In between, the blocks can be slower, so they are used only where the scores would take 1/128 of the GPU's memory."""


def attend_if_large(call: Call) -> Tensor | None:
    if not (_is_large(call) and call.is_supported() and call.backend() == MATH) or surroundings.is_transformed():
        return None
    _tell(call)
    with surroundings.unseen_by_modes() if surroundings.is_checkpointed_selectively() else nullcontext():
        if not call.trains:
            return blocks.attend(call, blocks.precision_of(call))
        # Copies, as the math back end keeps: the caller is free to overwrite its own before the backward pass.
        copies = [call.query.clone(), call.key.clone(), call.value.clone()]
        return _AttentionInBlocks.apply(*copies, None if call.mask is None else copy_of_mask(call.mask), call)


def _is_large(call: Call) -> bool:
    """Where the scores are no larger than the inputs, as in decoding, blocks would save nothing."""
    query, key = call.query.shape, call.key.shape
    if len(query) < 2 or len(key) < 2 or query[-2] == 1:
        return False
    scores = math.prod(map(max, query[:-2], key[:-2])) * query[-2] * key[-2]
    if scores < LARGE or scores <= call.query.numel() + call.key.numel() + call.value.numel():
        return False
    return scores >= LARGE_ON_ANY_GPU or scores * 4 >= _memory_of(call.query.get_device()) // 128


@functools.cache
def _memory_of(device: int) -> int:
    """All of it, not what is free: a checkpoint's second pass must take the same path as its first."""
    return torch.cuda.get_device_properties(device).total_memory if device >= 0 else 0


class _AttentionInBlocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, call: Call) -> Tensor:
        ctx.save_for_backward(query, key, value, mask)
        ctx.call, ctx.precision = call.with_tensors([None] * 4), blocks.precision_of(call)
        return blocks.attend(call, ctx.precision)

    @staticmethod
    @surroundings.untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        call = ctx.call.with_tensors(ctx.saved_tensors)
        return *blocks.gradients(call, upstream, ctx.needs_input_grad[:4], ctx.precision), None


def _tell(call: Call) -> None:
    inform(_ID, "large attention calls that torch's math back end would take are computed in blocks")
    query = call.query
    could_be_fused = query.dim() == 4 and query.dtype != torch.float64 and query.size(-1) <= 256
    if could_be_fused and EXPERIMENTAL not in os.environ and (gpu := architecture_of(query.get_device())):
        _tell_of_experimental_kernels(gpu)


@functools.cache
def _tell_of_experimental_kernels(gpu: Architecture) -> None:
    if not is_experimental(gpu):
        return
    note = f"attention runs in blocks. torch has faster, experimental kernels for {gpu.name} behind {EXPERIMENTAL}=1"
    if not (torch.backends.cuda.flash_sdp_enabled() or torch.backends.cuda.mem_efficient_sdp_enabled()):
        note += ", if the program leaves its fused back ends on"
    if report := reported_wrong(gpu):
        warn(_ID, f"{note}. Leave them off: they are reported to give wrong results here ({report})")
    else:
        warn(_ID, f"{note}. Test them first with `hf-rocm-patches doctor --probe`")
