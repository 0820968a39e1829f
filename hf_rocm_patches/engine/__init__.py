"""What a patch is written with. The engine knows no library: it finds patches through entry points."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hf_rocm_patches.engine.bypassing import is_turned_off, may_bypass, warn_if_replaced, why_edited
    from hf_rocm_patches.engine.declaration import ANY_BUILD, ROCM, Carry, Evidence, Library, Needs, Patch, Releases
    from hf_rocm_patches.engine.environment import is_ours, set_variable, take_back
    from hf_rocm_patches.engine.log import caution, inform, warn, warn_here
    from hf_rocm_patches.engine.status import PatchStatus, State
    from hf_rocm_patches.engine.targets import Binding, Entry, Modules, Target
    from hf_rocm_patches.engine.wrapping.swap import swapped

__all__ = [
    "ANY_BUILD",
    "ROCM",
    "Binding",
    "Carry",
    "Entry",
    "Evidence",
    "Library",
    "Modules",
    "Needs",
    "Patch",
    "PatchStatus",
    "Releases",
    "State",
    "Target",
    "caution",
    "inform",
    "is_ours",
    "is_turned_off",
    "may_bypass",
    "set_variable",
    "swapped",
    "take_back",
    "warn",
    "warn_here",
    "warn_if_replaced",
    "why_edited",
]


def __getattr__(name: str) -> object:
    # Every job that imports torch imports this file, so the names load on first use.
    if name in __all__:
        for module in ("targets", "declaration", "log", "wrapping.swap", "status", "bypassing", "environment"):
            if name in (namespace := vars(importlib.import_module(f"{__name__}.{module}"))):
                return globals().setdefault(name, namespace[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
