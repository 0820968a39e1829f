"""The fused 4-bit kernel in bitsandbytes' ROCm 6.4 library is miscompiled, and computes wrong numbers."""

import functools
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Binding, Carry, Evidence, Patch, Releases, warn
from hf_rocm_patches.hardware import device_architecture
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.bitsandbytes import BITSANDBYTES
from hf_rocm_patches.patches.bitsandbytes._library import file_of, loaded_library, why_unusable


def use_fused_kernel(original: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    if not original(*args, **kwargs):
        return False
    return not _avoids_fused_kernel(loaded_library(), argument(args, kwargs, 0, "device_index"))


@functools.cache  # Asked for every layer of every decoded token.
def _avoids_fused_kernel(library: Any, device_index: int | None) -> bool:
    if not is_miscompiled(library) or why_unusable(device_index):
        return False
    if (architecture := device_architecture(device_index)) is None:
        return False
    warn(
        PATCH.id,
        "the fused 4-bit kernel of this bitsandbytes' ROCm 6.4 library is miscompiled, so decoding on this "
        f"{architecture.name} uses the slower dequantize and linear. bitsandbytes 0.51 mends the kernel",
    )
    return True


def is_miscompiled(library: Any) -> bool:
    """By its file, not torch's ROCm release: BNB_ROCM_VERSION overrides that, and a near build may stand in."""
    return file_of(library).stem == "libbitsandbytes_rocm64"


PATCH = Patch(
    id="bnb-4bit-gemm",
    summary="Avoid the miscompiled 4-bit kernel of the ROCm 6.4 library",
    library=BITSANDBYTES,
    releases=Releases(since="0.50.0", fixed_in="0.51.0", fix_read_in_source=True),
    carry=Carry.NEVER,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    wraps={Binding("bitsandbytes.backends.cuda.ops:_gemm_4bit_use_custom_fn"): use_fused_kernel},
    when="with bitsandbytes' ROCm 6.4 library loaded",
    symptom="With a torch built for ROCm 6.4 or older, a 4-bit model generates wrong text with no error.",
    cause=(
        "For inputs of up to 8 rows, as in decoding, bitsandbytes uses a fused 4-bit kernel. ROCm 6.4's compiler "
        "makes that kernel convert its partial sums to integers as it adds them up, on every architecture."
    ),
    upstream="https://github.com/bitsandbytes-foundation/bitsandbytes/issues/2087",
)
