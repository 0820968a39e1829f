"""Kernels for which fewer warps or stages could matter. Importing this imports Triton."""

import triton
import triton.language as tl


@triton.jit
def one_for_each_warp(out, num_warps: tl.constexpr):
    tl.store(out + tl.arange(0, num_warps), 1.0)


@triton.jit
def with_assembly(out):
    places = tl.arange(0, 4096)
    lanes = tl.inline_asm_elementwise("v_mbcnt_lo_u32_b32 $0, -1, $1", "=v,v", [places], tl.int32, False, 1)
    tl.store(out + places, lanes)


@triton.jit
def product_with_its_own_stages(left, right, out, depth):
    rows, steps = tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in tl.range(0, depth, 64, num_stages=6):
        a = tl.load(left + rows[:, None] * depth + steps[None, :] + start)
        b = tl.load(right + rows[None, :] * depth + steps[:, None] + start)
        total = tl.dot(a, b, total)
    tl.store(out + rows[:, None] * 64 + rows[None, :], total)
