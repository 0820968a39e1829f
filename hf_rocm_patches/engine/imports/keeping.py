"""Putting back those of our modules that have left sys.modules, as after a test's `patch.dict(sys.modules)`.

Run anew, they would make a second engine beside the hooks of the first. Their packages still hold them.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hf_rocm_patches.engine.imports.finder import watch
from hf_rocm_patches.hardware.modules import namespace_of


def keep_our_modules() -> None:
    watch("hf_rocm_patches", _find_kept, whole_package=True)


def _find_kept(name: str, path: object, reloaded: object) -> ModuleSpec | None:
    package, _, child = name.rpartition(".")
    kept = namespace_of(package).get(child)
    if reloaded is None and type(kept) is ModuleType and kept.__name__ == name:
        loader: Any = _Loader(kept)
        return ModuleSpec(name, loader)
    return None


class _Loader:
    def __init__(self, kept: ModuleType) -> None:
        self._kept = kept

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._kept
