"""bitsandbytes 0.49 launches its 4-bit kernel for one token as if warps were 32 wide, and half the output is unset."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Binding, Evidence, Patch, Releases, may_bypass, warn
from hf_rocm_patches.hardware import device_architecture
from hf_rocm_patches.patches.bitsandbytes import BITSANDBYTES
from hf_rocm_patches.patches.bitsandbytes._library import why_unusable


def gemv_4bit(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if len(args) != 6 or kwargs.keys() != {"out"} or not _avoids_kernel(args[0].device.index):
        return original(*args, **kwargs)
    torch = sys.modules["torch"]
    inputs, packed, shape, scales, code, blocksize = args
    kind = "fp4" if code[1] > 0 else "nf4"
    weight = torch.ops.bitsandbytes.dequantize_4bit.default(packed, scales, blocksize, kind, shape, inputs.dtype)
    kwargs["out"].copy_(torch.nn.functional.linear(inputs, weight))


@functools.cache  # Asked for every layer of every decoded token.
def _avoids_kernel(device_index: int | None) -> bool:
    architecture = device_architecture(device_index)
    if (
        architecture is None
        or architecture.capability[0] != 9
        or why_unusable(device_index)
        or not may_bypass(PATCH.id)
    ):
        return False
    warn(
        PATCH.id,
        f"on {architecture.name} this bitsandbytes' 4-bit kernel for one token computes only half of its output, so "
        "decoding uses the slower dequantize and linear. bitsandbytes 0.50 mends the kernel",
    )
    return True


PATCH = Patch(
    id="bnb-4bit-gemv",
    summary="Avoid the 4-bit kernel that leaves half of its output unset on Instinct GPUs",
    library=BITSANDBYTES,
    releases=Releases(since="0.49.0", fixed_in="0.50.0", fix_read_in_source=True),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={Binding("bitsandbytes.backends.cuda.ops:_gemv_4bit_impl"): gemv_4bit},
    bypasses=True,
    when="on GPUs with warps of 64, for an input of one token",
    symptom="On an Instinct GPU, a 4-bit model trains well but generates garbage or NaN at batch size 1.",
    cause=(
        "The kernel computes one row for each warp, which makes two for each workgroup where warps are 64 wide. The "
        "code that launches it always counts on four."
    ),
    upstream="https://github.com/ROCm/bitsandbytes/pull/93",
)
