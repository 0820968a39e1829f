"""Answering a library's imports and look-ups of what this torch lacks. Anyone else's fail as before."""

import importlib
import itertools
import sys
from collections.abc import Sequence
from types import FrameType, ModuleType, SimpleNamespace

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches._no_distributed.callers import handles, imported_names, instructions_from, is_at_a_dot
from hf_rocm_patches.patches._no_distributed.placeholders import stand_in_for
from hf_rocm_patches.patches._no_distributed.serving import patch_serving

_unimportable: set[str] = set()  # Some functions import at every step, and each failure runs part of torch again.


def answer_import(frame: FrameType, name: str, fromlist: Sequence[str] | None) -> object:
    """What `__import__` is to return for the frame's import statement. None leaves it to Python."""
    running, following = itertools.islice(itertools.chain(instructions_from(frame), [""]), 2)
    patch_id = patch_serving(frame)
    if patch_id is None or running != "IMPORT_NAME" or "*" in (fromlist or ()):
        return None
    module = _real_module(name)
    missing = [member for member in fromlist or () if not (module and _has(module, member))]
    if (module and not missing) or handles(frame, ModuleNotFoundError):
        return None
    _say_so(patch_id)
    if fromlist:
        stand_ins = {member: stand_in_for(f"{name}.{member}") for member in missing}
        return SimpleNamespace(**{member: stand_ins.get(member) or getattr(module, member) for member in fromlist})
    if following != "IMPORT_FROM":  # `import torch.distributed.x` binds torch.
        return sys.modules["torch"]
    answer = stand_in_for(name)  # `import torch.distributed.x as y` walks down from torch.
    for link in reversed(name.split(".")[1:]):
        answer = SimpleNamespace(**{link: answer})
    return answer


def answer_unbound_name(frame: FrameType, name: str) -> object:
    """For a module that imports a name only where torch has it, and uses it regardless. None leaves a NameError."""
    path, patch_id = imported_names(frame.f_code.co_filename).get(name), patch_serving(frame)
    if path is None or patch_id is None or handles(frame, NameError):
        return None
    _say_so(patch_id)
    return stand_in_for(path)


def answer_lookups(distributed: ModuleType) -> None:
    """Have `torch.distributed.name` work in the served libraries. To `hasattr` it stays missing, for them too."""
    torch_s_own = vars(distributed).get("__getattr__")

    def missing_attribute(name: str) -> object:
        frame = sys._getframe(1)
        if (patch_id := patch_serving(frame)) and is_at_a_dot(frame) and not handles(frame, AttributeError):
            _say_so(patch_id)
            return stand_in_for(f"torch.distributed.{name}")
        if torch_s_own:
            return torch_s_own(name)
        raise AttributeError(f"module 'torch.distributed' has no attribute {name!r}")

    vars(distributed)["__getattr__"] = missing_attribute


def _has(module: ModuleType, member: str) -> bool:
    return hasattr(module, member) or _real_module(f"{module.__name__}.{member}") is not None


def _real_module(name: str) -> ModuleType | None:
    if name in _unimportable and name not in sys.modules:
        return None
    try:
        return importlib.import_module(name)
    # A missing module or class, or a second registration after an earlier import that failed.
    except (ImportError, AttributeError, RuntimeError):
        _unimportable.add(name)
        return None


def _say_so(patch_id: str) -> None:
    inform(patch_id, "this torch has no torch.distributed, so what the library takes from it is a placeholder")
