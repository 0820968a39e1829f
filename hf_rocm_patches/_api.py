"""The names that `hf_rocm_patches` exports."""

from hf_rocm_patches.engine import PatchStatus
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import is_amdsmi_available, is_cdna, is_rdna, is_rocm_available
from hf_rocm_patches.startup.activation import install_crash_hint, watch_the_end

__all__ = ["PatchStatus", "apply", "is_amdsmi_available", "is_cdna", "is_rdna", "is_rocm_available", "revert", "status"]


def apply(*ids: str) -> list[PatchStatus]:
    """Turn on the named patches, or all default ones, before or after their libraries are imported.

    Naming an opt-in patch turns it on. Pins and HF_ROCM_PATCHES_DISABLE still hold. An unknown id raises ValueError,
    and nothing is applied.
    """
    statuses = registry().apply(ids)
    watch_the_end()
    if not ids:
        install_crash_hint()
    return statuses


def revert(*ids: str) -> list[PatchStatus]:
    """Turn off the named patches, or all of them, in this process."""
    return registry().revert(ids)


def status() -> list[PatchStatus]:
    """The state of every patch in this process. Imports none of the patched libraries."""
    return registry().status()
