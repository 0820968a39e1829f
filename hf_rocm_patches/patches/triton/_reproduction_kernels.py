"""Kernels as they are written for NVIDIA's GPUs. Importing this imports Triton."""

# Triton reads annotations as types of its own.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def add_one(values, SIZE: tl.constexpr):
    places = values + tl.arange(0, SIZE)
    tl.store(places, tl.load(places) + 1)


@triton.jit
def product(left, right, out, depth, SIDE: tl.constexpr, STEP: tl.constexpr, PRECISION: tl.constexpr):
    """`out` is SIDE by SIDE. `left` and `right` both have rows of `depth`."""
    rows, steps = tl.arange(0, SIDE), tl.arange(0, STEP)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, depth, STEP):
        a = tl.load(left + rows[:, None] * depth + steps[None, :] + start)
        b = tl.load(right + rows[None, :] * depth + steps[:, None] + start)
        total = tl.dot(a, b, total, input_precision=PRECISION)
    tl.store(out + rows[:, None] * SIDE + rows[None, :], total)
