"""Where Triton cannot compile a kernel that uses float8_e4m3fn, which it calls fp8e4nv.

Found by compiling transformers' own kernels for each architecture. A release that is not here is not judged.
"""

import functools
import re

from hf_rocm_patches.hardware import ARCHITECTURES, Architecture
from hf_rocm_patches.hardware.packages import installed_release

_ALL = {architecture.family for architecture in ARCHITECTURES.values()}
_CANNOT_CONVERT = {
    "3.2": _ALL,
    "3.3": _ALL - {"CDNA3", "CDNA4"},
    "3.4": _ALL - {"CDNA3", "CDNA4", "RDNA4"},
    "3.5": {"GCN5", "CDNA5"},
    "3.6": {"GCN5"},
    "3.7": {"GCN5"},
    "3.8": {"gfx900"},
    "3.9": {"gfx900", "RDNA1", "RDNA2"},
}
_CANNOT_MULTIPLY = {"3.3": {"CDNA3"}, "3.5": {"RDNA1", "RDNA2"}}
_DISTRIBUTIONS = ("triton", "triton-rocm", "pytorch-triton-rocm")


def why_not_compiled(architecture: Architecture, *, multiplies: bool) -> str | None:
    """For a kernel that converts to FP8, and perhaps `multiplies` in it. None where it compiles, or that is unknown."""
    has_fp8 = ARCHITECTURES[architecture.name].fp8  # Triton needs none of the ROCm libraries that hold torch back.
    try:
        import triton
    except ImportError:  # A GPU with FP8 then fares as NVIDIA's do.
        return None if has_fp8 else f"{architecture.name} has no FP8, and Triton, which can emulate it, is missing"
    if has_fp8 and _is_amds_fork():
        return None
    series = re.sub(r"^(\d+\.\d+).*", r"\1", getattr(triton, "__version__", ""))
    tables = (_CANNOT_CONVERT, _CANNOT_MULTIPLY) if multiplies else (_CANNOT_CONVERT,)
    if any({architecture.family, architecture.name} & table.get(series, set()) for table in tables):
        return f"Triton {series} cannot compile FP8 kernels for {architecture.name}"
    return None


@functools.cache
def _is_amds_fork() -> bool:
    """It may have support for newer GPUs that the release of the same number lacks."""
    return any("rocm" in (installed_release(name) or "") for name in _DISTRIBUTIONS)
