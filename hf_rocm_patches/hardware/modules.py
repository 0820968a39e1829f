"""Looking at modules without importing or waking them.

sys.modules may hold None, a mock, or a lazy module that runs when any of its attributes is read.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def namespace_of(name: str) -> dict[str, Any]:
    """The globals of that module. Empty where sys.modules has no module of that name."""
    module = sys.modules.get(name)
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def spec_of(name: str) -> ModuleSpec | None:
    spec = namespace_of(name).get("__spec__")
    return spec if issubclass(type(spec), ModuleSpec) else None


def has_begun(name: str) -> bool:
    """Whether sys.modules holds the real module, and its body is running or has run."""
    if (module := sys.modules.get(name)) is None:
        return False
    kind = type(module)
    if (spec := spec_of(name)) is None:  # Unlike a mock, it has a class of the library's own, or a place in its parent.
        parent, _, child = name.rpartition(".")
        is_own_kind = kind.__module__.partition(".")[0] == name.partition(".")[0]  # As torch.backends.
        return is_own_kind or (namespace_of(parent).get(child) is module and has_begun(parent))  # As torch._C._nn.
    if "__builtins__" in namespace_of(name):  # Running code leaves it there.
        return True
    if kind is ModuleType:
        return hasattr(spec, "_initializing")  # importlib's mark, which native and namespace modules get too.
    # A package that has replaced itself, as transformers does. A module that is asleep watches every attribute.
    return spec.has_location and kind.__getattribute__ is ModuleType.__getattribute__


def locate(name: str) -> ModuleSpec | None:
    """Like importlib.util.find_spec, but imports no parent."""
    if name in sys.modules:
        return spec_of(name)
    parent, _, child = name.rpartition(".")
    return below(locate(parent), child) if parent else importlib.util.find_spec(name)


def below(package: ModuleSpec | None, child: str) -> ModuleSpec | None:
    # transformers imports itself again with a Path there, which PathFinder would skip.
    return PathFinder.find_spec(child, [*map(str, package.submodule_search_locations or ())]) if package else None
