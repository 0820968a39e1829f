"""Preparing a library's modules for a torch that may turn out to have no torch.distributed."""

import builtins
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from hf_rocm_patches.engine import Modules
from hf_rocm_patches.engine.imports.hooks import when_imported
from hf_rocm_patches.patches._no_distributed.serving import has_loaded_distributed, served

# Too many matches cost nothing but time. A plain `import torch.distributed` works on any build.
_RISKY_IMPORT = re.compile(rb"(from|import|,)\s+torch\.(distributed(\.|\s+import)|_C\._distributed)")
_IMPORT_OR_DEFINITION = re.compile(rb"^[ \t]*(import|from|def|class|async)\b", re.MULTILINE)


def prepare(patch_id: str, target: Modules, module: ModuleType, *, is_on: Callable[[], bool], has_begun: bool) -> None:
    is_first = not served
    served[patch_id] = (target, is_on)
    if is_first:
        when_imported("torch", _answer_lookups)
    if not has_begun and _may_import_distributed(module):
        vars(module)["__builtins__"] = _OWN_BUILTINS


def _answer_lookups() -> None:
    if has_loaded_distributed() is False:
        from hf_rocm_patches.patches._no_distributed.answers import answer_lookups

        answer_lookups(sys.modules["torch.distributed"])


def _may_import_distributed(module: Any) -> bool:
    spec = module.__spec__
    if not (spec.has_location and spec.origin.endswith(".py") and hasattr(spec.loader, "get_data")):
        return False  # Without its source, nobody can tell which errors it handles.
    try:
        source = spec.loader.get_data(spec.origin)
    except OSError:  # A frozen program names source files that it does not ship.
        return False
    if not (b"torch.distributed" in source or b"_C._distributed" in source) or not _RISKY_IMPORT.search(source):
        return False
    # While torch may still turn out ordinary, only an import gives the chance to step aside before a function is made.
    first = _IMPORT_OR_DEFINITION.search(source)
    return has_loaded_distributed() is False or (first is not None and first[1] in (b"import", b"from"))


def _own_import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
) -> Any:
    frame = sys._getframe(1)
    try:
        if level == 0 and name.startswith(("torch.distributed", "torch._C._distributed")):
            builtins.__import__("torch")
            if has_loaded_distributed() is False:
                from hf_rocm_patches.patches._no_distributed.answers import answer_import

                if (answer := answer_import(frame, name, fromlist)) is not None:
                    return answer
        return builtins.__import__(name, globals, locals, fromlist, level)
    finally:
        # The running body keeps the builtins that it began with. Its functions take those that they find here, so on an
        # ordinary torch nothing of ours is left.
        if frame.f_code.co_name == "<module>":
            frame.f_globals["__builtins__"] = _OWN_BUILTINS if has_loaded_distributed() is False else vars(builtins)


class _OwnBuiltins(dict[str, Any]):
    """Python's builtins with another `__import__`.

    It holds a copy, for the C code that reads it directly. Python code gets the real ones, which programs do replace.
    """

    def __getitem__(self, name: str) -> Any:
        if name not in builtins.__dict__ and has_loaded_distributed() is False:  # Python asks here after the globals.
            from hf_rocm_patches.patches._no_distributed.answers import answer_unbound_name

            if (answer := answer_unbound_name(sys._getframe(1), name)) is not None:
                return answer
        return _own_import if name == "__import__" else builtins.__dict__[name]


_OWN_BUILTINS = _OwnBuiltins(vars(builtins), __import__=_own_import)
