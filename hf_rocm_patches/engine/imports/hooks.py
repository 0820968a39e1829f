"""Running a callback when a module has been imported: wrapt's post-import hooks, made safe to use at any moment."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from hf_rocm_patches.engine.imports.runs import after_next_run
from hf_rocm_patches.hardware.modules import has_begun, locate, spec_of

Callback = Callable[[], None]


def when_imported(name: str, callback: Callback) -> None:
    """For a module whose parents, if it has any, have finished or are namespace packages."""
    import wrapt

    registering = True

    def hook(_perhaps_replaced_by_a_lazy_module: object) -> None:
        spec = spec_of(name)
        if not registering and sys.modules.get(name) is not None:  # It has just run, whatever it has left there.
            callback()
        elif not has_begun(name):
            wait_for_the_real_one()
        elif _is_running(spec):  # wrapt calls at once for anything in sys.modules, finished or not.
            _when_finished(spec, lambda: callback() if has_begun(name) else wait_for_the_real_one())
        else:
            callback()

    def wait_for_the_real_one() -> None:
        """After an import that raised, a private copy's run, or with a mock or a lazy module in sys.modules."""
        (after_next_run if name in sys.modules else when_imported)(name, callback)

    wrapt.register_post_import_hook(hook, name)
    registering = False


def when_submodule_imported(module: str, parent: str, callback: Callback) -> None:
    """For a module below `parent`, which has finished. Calls back at once where there is no such module.

    wrapt's finder imports the parent of a hooked module while it holds the global import lock, which deadlocks with a
    thread that is still running that parent. So each link of the dotted name is hooked only when the last has finished.
    """
    if module == parent:
        return callback()
    link = ".".join(module.split(".")[: parent.count(".") + 2])

    def go_on() -> None:
        when_submodule_imported(module, link, callback)

    if link not in sys.modules and locate(link) is None and locate(parent):  # A parent's stand-in may have no spec.
        callback()
    elif is_namespace(link):  # wrapt never fires on these.
        go_on()
    else:
        when_imported(link, go_on)


def is_namespace(name: str) -> bool:
    spec = locate(name)
    return spec is not None and spec.origin is None and spec.submodule_search_locations is not None


def _is_running(spec: ModuleSpec | None) -> bool:
    return getattr(spec, "_initializing", False)


def _when_finished(spec: Any, callback: Callback) -> None:
    """Call back when an import that is already under way ends.

    It is too late to wrap its loader. The one thing that importlib does at the end is to clear `spec._initializing`, so
    until then the spec gets a class that notices.
    """
    waiting = vars(spec).setdefault("_hf_rocm_patches_waiting", [])
    waiting.append(callback)
    if not hasattr(spec, "_hf_rocm_patches_class"):
        spec.__class__ = type(
            "ModuleSpec", (type(spec),), {"__setattr__": _notice, "_hf_rocm_patches_class": type(spec)}
        )
    if not _is_running(spec):  # Another thread finished it meanwhile.
        _notice(spec, "_initializing", False)


def _notice(spec: Any, name: str, value: object) -> None:
    try:
        if name == "_initializing" and not value:
            while waiting := vars(spec).pop("_hf_rocm_patches_waiting", None):
                for callback in waiting:
                    callback()
            object.__setattr__(spec, "__class__", getattr(spec, "_hf_rocm_patches_class", type(spec)))
    finally:
        object.__setattr__(spec, name, value)
