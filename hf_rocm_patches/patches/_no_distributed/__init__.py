"""What the `-no-distributed` patches of several libraries share."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hf_rocm_patches.engine import Modules, Target, inform, warn
from hf_rocm_patches.hardware import has_distributed, is_installed, torch_build
from hf_rocm_patches.patches._no_distributed.serving import has_loaded_distributed

WHEN = "where torch has no torch.distributed"
WHEN_TORCHAO = "where torch has no torch.distributed and torchao cannot be imported"
MISSING_MODULE = r"No module named 'torch\._C\._distributed_c10d'"
MISSING_NAME = r"module 'torch\.distributed' has no attribute 'is_initialized'"

_torchao_failure: str | None = None


def lacks_distributed() -> bool:
    import torch

    # Not torch.distributed.is_available(), which tests replace on builds that do have it.
    return not hasattr(torch._C, "_c10d_init")


def may_lack_distributed() -> bool:
    """Unlike `lacks_distributed`, this does not import torch."""
    return not has_distributed()


def unless_distributed() -> bool:
    """For `only_if`, so that an ordinary torch sees nothing of the patch."""
    return not has_loaded_distributed()


def with_placeholders(patch_id: str, module: str) -> dict[Target, Callable[..., Any]]:
    """For `wraps`: this module and those below it get a placeholder for whatever torch.distributed lacks."""
    target = Modules(module, only_if=unless_distributed)

    def fix(module: ModuleType, **state: Any) -> None:
        from hf_rocm_patches.patches._no_distributed.preparation import prepare

        prepare(patch_id, target, module, **state)

    return {target: fix}


def without_broken_torchao(patch_id: str) -> Callable[..., bool]:
    """The fix for a library's `is_torchao_available`."""

    def is_torchao_available(original: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
        return original(*args, **kwargs) and not hides_torchao(patch_id)

    return is_torchao_available


def may_hide_torchao() -> bool:
    return may_lack_distributed() and is_installed("torchao")


def without_dtensors(patch_id: str) -> Callable[..., bool]:
    """The fix for a function that imports DTensor to ask whether there are any."""

    failing: set[Callable[..., bool]] = set()  # It is asked at every step, and each failure runs part of torch again.

    def has_dtensors(original: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
        if original not in failing:
            try:
                return original(*args, **kwargs)
            except (ImportError, AttributeError, RuntimeError):  # As in `_try_torchao`.
                if not lacks_distributed():
                    raise
            failing.add(original)
        inform(patch_id, "this torch has no torch.distributed, so no tensor is a DTensor")
        return False

    return has_dtensors


def hides_torchao(patch_id: str) -> bool:
    """Whether torchao is installed but cannot be imported without torch.distributed. If so, the user is told."""
    global _torchao_failure
    if torch_build() is None or not lacks_distributed():
        return False
    # Only a failure is remembered: an import also succeeds while torchao is still running its own.
    _torchao_failure = _torchao_failure or _try_torchao()
    if _torchao_failure:
        why = f"this torch has no torch.distributed, and importing torchao fails ({_torchao_failure})"
        warn(patch_id, f"torchao is installed but counts as missing: {why}")
    return _torchao_failure is not None


def _try_torchao() -> str | None:
    try:
        importlib.import_module("torchao")
    except ModuleNotFoundError as error:  # Not in its own words, which `explain` would take for the crash.
        return None if error.name == "torchao" else f"it needs {error.name}"
    # A missing class or operator, a second registration after an earlier import that failed, a missing DLL.
    except (ImportError, AttributeError, RuntimeError, OSError) as error:
        return f"{type(error).__name__}: {error}"
    return None
