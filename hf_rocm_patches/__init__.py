"""Version-pinned fixes for Hugging Face libraries on AMD GPUs."""

# Every Python process imports this file at start-up, so the public names load on first use.
__version__ = "0.3.0"
__all__ = ["PatchStatus", "apply", "is_amdsmi_available", "is_cdna", "is_rdna", "is_rocm_available", "revert", "status"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hf_rocm_patches._api import (
        PatchStatus,
        apply,
        is_amdsmi_available,
        is_cdna,
        is_rdna,
        is_rocm_available,
        revert,
        status,
    )


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hf_rocm_patches import _api

    return getattr(_api, name)
