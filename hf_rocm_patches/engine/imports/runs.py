"""The moments that a post-import hook cannot reach: before a module's body, and after any run but its first import."""

import importlib.util
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, NamedTuple

from hf_rocm_patches.engine.imports.finder import StandInLoader, spec_loaded_by, watch
from hf_rocm_patches.hardware.modules import has_begun, spec_of


class _Watcher(NamedTuple):
    wants: Callable[[str], bool]
    callback: Callable[[ModuleType], None]


_before: dict[str, list[_Watcher]] = {}  # By top-level package, so that other imports cost one look-up.
_after: dict[str, dict[Hashable, Callable[[], None]]] = {}


def before_modules_run(package: str, wants: Callable[[str], bool], callback: Callable[[ModuleType], None]) -> None:
    """For each wanted module of the same top-level package, while it is still empty."""
    _before.setdefault(package.partition(".")[0], []).append(_Watcher(wants, callback))
    watch(package, _find, whole_package=True)


def before_each_run(module: str, callback: Callable[[], None]) -> None:
    """And at once, if it is running or has run."""
    _before.setdefault(module.partition(".")[0], []).append(_Watcher(module.__eq__, lambda _: callback()))
    watch(module, _find)
    if has_begun(module):
        callback()


def after_each_run(module: str, key: Hashable, callback: Callable[[], None]) -> None:
    """Reloads too, and each import once it has left sys.modules. One callback is kept for each `key`."""
    _after.setdefault(module, {}).setdefault(key, callback)
    watch(module, _find)


def after_next_run(module: str, callback: Callable[[], None]) -> None:
    """For a name that something holds in sys.modules without having run."""

    def once() -> None:
        if _after[module].pop(once, None):
            callback()

    after_each_run(module, once, once)
    spec: Any = spec_of(module)
    if spec and hasattr(spec.loader, "exec_module"):  # A lazy module has been found already, and will run with this.
        spec.loader = _Loader(spec.loader)


def announce_start(name: str, module: ModuleType) -> None:
    # Not over a copy: a package's watcher adds those of its modules.
    for watcher in _before.get(name.partition(".")[0], ()):
        if watcher.wants(name):
            watcher.callback(module)


def announce_end(name: str) -> None:
    if has_begun(name):  # Else someone has run a private copy.
        for callback in list(_after.get(name, {}).values()):
            callback()


def _find(name: str, path: Any, target: Any) -> Any:
    is_wanted = _after.get(name) or any(watcher.wants(name) for watcher in _before.get(name.partition(".")[0], ()))
    return spec_loaded_by(_Loader, name, path, target) if is_wanted else None


class _Loader(StandInLoader):
    def create_module(self, spec: Any) -> ModuleType | None:
        # Another hook may stand around this one, and must not be dropped.
        if spec.loader is not self or _after.get(spec.name):
            return self._loader.create_module(spec)
        # Stepping aside now leaves no frame of ours above the body, which would be blamed for its warnings.
        spec.loader = self._loader
        module = importlib.util.module_from_spec(spec)
        announce_start(spec.name, module)
        if _after.get(spec.name):
            spec.loader = self
        return module

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        announce_start(name, module)
        self._loader.exec_module(module)
        announce_end(name)
