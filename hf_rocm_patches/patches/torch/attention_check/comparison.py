"""Holding a part of a kernel's results to the plain computation, row by row."""

import enum
import math
from collections.abc import Iterable

import torch
from torch import Tensor

from hf_rocm_patches.patches.torch._attention import blocks
from hf_rocm_patches.patches.torch._attention.call import Call, Gradients
from hf_rocm_patches.patches.torch._attention.tiling import Heads, boxes, grouped, part
from hf_rocm_patches.patches.torch.attention_check import rounding

ROWS = 32
"""Of every head's output."""
SCORES = 1 << 24
"""A key's gradient depends on all queries, so whole heads are compared: as many as have this many scores, or one."""


class Verdict(enum.Enum):
    RIGHT = enum.auto()
    WRONG = enum.auto()
    UNKNOWN = enum.auto()


def are_finite(tensors: Iterable[Tensor | None]) -> bool:
    ends = [end for it in tensors if it is not None for end in (it.detach().amin(), it.detach().amax())]
    return all(math.isfinite(end.item()) for end in ends)


def judge_output(call: Call, output: Tensor, turn: int) -> Verdict:
    """Each `turn` takes other rows. Where the output holds NaN, all are compared."""
    heads, output = Heads.of(call), grouped(output, call)
    if _mask_holds_nan(heads):
        return Verdict.UNKNOWN
    if (length := output.size(-2)) > ROWS and are_finite([output]):
        step = length // ROWS | 1  # Odd, so that the rows fall on different places in a kernel's tiles.
        rows = torch.tensor(sorted({0, *range(turn % step, length, step), length - 1}), device=output.device)
        heads, output = _with_rows(heads, rows), output.index_select(-2, rows)
    expected = torch.empty_like(output)
    blocks.forward(heads, expected, rounding.precision_of(heads))
    return _compare(output, expected, rounding.in_output(heads))


def judge_gradients(call: Call, upstream: Tensor, gradients: Gradients, turn: int) -> Verdict:
    """Each `turn` takes other heads. Where a gradient holds NaN, all are compared."""
    heads, upstream = Heads.of(call), grouped(upstream, call)
    if _mask_holds_nan(heads) or not are_finite([upstream]) or call.query.shape[:-3] != call.key.shape[:-3]:
        return Verdict.UNKNOWN
    found = [it if it is None else grouped(it, call) for it in gradients]
    *outer, group, length, _ = heads.query.shape
    # The gradient of a mask that several heads share is a sum over all of them.
    if are_finite(found) and (found[3] is None or list(found[3].shape[:-3]) == outer):
        choices = boxes(outer, SCORES // (group * length * heads.key.size(-2)))
        index = choices[_spread(turn, len(choices))]
        heads, upstream, found = (
            heads.part(index),
            upstream[index],
            [it if it is None else part(it, index) for it in found],
        )
    expected = blocks.backward(heads, upstream, [it is not None for it in found], rounding.precision_of(heads))
    if (allowed := rounding.in_gradients(heads, upstream, expected)) is None:
        return Verdict.UNKNOWN
    verdicts = {_compare(*three) for three in zip(found, expected, allowed, strict=True) if three[0] is not None}
    return next(verdict for verdict in (Verdict.WRONG, Verdict.RIGHT, Verdict.UNKNOWN) if verdict in verdicts)


def _spread(turn: int, count: int) -> int:
    """The last first, since mistakes in strides spare the first head. Then by the golden ratio, far from each other."""
    return count - 1 - int(turn * 0.618 % 1 * count)


def _mask_holds_nan(heads: Heads) -> bool:
    return heads.mask is not None and heads.mask.is_floating_point() and not heads.mask.amax().item() < math.inf


def _with_rows(heads: Heads, rows: Tensor) -> Heads:
    mask = heads.mask
    if heads.is_causal:
        mask = torch.arange(heads.key.size(-2), device=rows.device) <= rows[:, None]
        mask = mask[(None,) * (heads.query.dim() - 2)]
    elif mask is not None and mask.size(-2) > 1:
        mask = mask.index_select(-2, rows)
    return heads._replace(query=heads.query.index_select(-2, rows), mask=mask, is_causal=False)


def _compare(found: Tensor, expected: Tensor, allowed: Tensor) -> Verdict:
    """`allowed` is a length for each row. Where it is infinite or NaN, the row may hold anything."""
    size = torch.linalg.vector_norm(expected, dim=-1, keepdim=True, dtype=allowed.dtype)
    error = torch.linalg.vector_norm(found.to(allowed.dtype) - expected, dim=-1, keepdim=True)
    allowed = allowed + size * 4 * rounding.epsilon_of(found.dtype)
    if (error.nan_to_num(math.inf, math.inf) > allowed).any():
        return Verdict.WRONG
    return Verdict.RIGHT if (size > allowed).any() else Verdict.UNKNOWN  # Would zeros have been noticed?
