"""Which modules get placeholders, and whether this process's torch needs any."""

import sys
from collections.abc import Callable
from types import FrameType

from hf_rocm_patches.engine import Modules

served: dict[str, tuple[Modules, Callable[[], bool]]] = {}
"""By patch id: its modules, and whether it is on."""


def patch_serving(frame: FrameType) -> str | None:
    module = str(frame.f_globals.get("__name__"))
    return next(
        (patch_id for patch_id, (target, is_on) in [*served.items()] if is_on() and target.covers(module)), None
    )


def has_loaded_distributed() -> bool | None:
    """Whether the torch in this process has it. None until torch has loaded far enough to say."""
    if "torch.distributed" not in sys.modules or "torch._C" not in sys.modules:
        return None
    return hasattr(sys.modules["torch._C"], "_c10d_init")
