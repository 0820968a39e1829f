"""The engine's one finder, and what its import hooks share. Each finder in sys.meta_path slows every import."""

import sys
import threading
from collections.abc import Callable
from typing import Any

Lookup = Callable[[str, Any, Any], Any]
"""Called as `find_spec` is."""

_by_name: dict[str, tuple[Lookup, ...]] = {}
_by_top_package: dict[str, tuple[Lookup, ...]] = {}
_searching: set[tuple[type, str, int]] = set()
_adding = threading.Lock()


def watch(module: str, lookup: Lookup, *, whole_package: bool = False) -> None:
    """Ask `lookup` for this module, or for every module of its top-level package."""
    table, key = (_by_top_package, module.partition(".")[0]) if whole_package else (_by_name, module)
    with _adding:
        table[key] = tuple(dict.fromkeys([*table.get(key, ()), lookup]))
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        for lookup in _by_name.get(name, ()) + _by_top_package.get(name.partition(".")[0], ()):
            if spec := lookup(name, path, target):
                return spec
        return None


class StandInLoader:
    """Takes the place of a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For isinstance.
        return self._loader.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


def spec_loaded_by(stand_in: type[StandInLoader], name: str, path: Any, target: Any) -> Any:
    """The spec that the other finders give, with `stand_in` around its loader."""
    if (key := (stand_in, name, threading.get_ident())) in _searching:
        return None
    _searching.add(key)  # Another hook may ask every finder in turn, the asking one included.
    try:
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
    finally:
        _searching.discard(key)
    if spec and hasattr(spec.loader, "exec_module"):
        spec.loader = stand_in(spec.loader)
    return spec
