"""What the patches for mixture-of-experts models share."""

import sys

from hf_rocm_patches.hardware import TorchBuild, torch_build

AFFECTED_BUILDS = "the ROCm builds of torch that have no working `torch._grouped_mm`"
GROUPED_MM_SYMPTOM = (
    "A mixture-of-experts model raises `grouped gemm is not supported on ROCM` in its first forward. On Windows "
    "the process dies instead, with no Python error and the exit code 0xC0000005."
)
GROUPED_MM_LOG_PATTERNS = (r"grouped gemm is not supported on ROCM", r"at::cuda::_grouped_mm\(.{0,400}torch_hip\.dll")


def grouped_mm_defect(build: TorchBuild | None) -> str | None:
    """Why this build cannot run `torch._grouped_mm`. By versions, since trying the kernel can end the process."""
    if build is None:
        return None
    # Windows builds called a null pointer. AMD mended that in ROCm 7.13's wheels, for torch 2.11 and later only.
    if sys.platform == "win32" and (build.rocm_before((7, 13)) or _is_before(build, (2, 11))):
        return f"the grouped matrix multiplication of torch {build.version} crashes on Windows"
    if _is_before(build, (2, 10)) and not _has_backport(build):
        return f"torch {build.version} has no grouped matrix multiplication for AMD GPUs"
    return None


def may_lack_grouped_mm() -> bool:
    return grouped_mm_defect(torch_build()) is not None


def _is_before(build: TorchBuild, release: tuple[int, int]) -> bool:
    return build.release is not None and build.release < release


def _has_backport(build: TorchBuild) -> bool:
    """AMD added the kernel to its own torch 2.9.1 for ROCm 7.2. A distribution's build has no `+` tag."""
    return build.version.startswith("2.9.1+") and build.rocm_before((7, 2)) is False
