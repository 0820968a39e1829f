"""Finding the other names of a function, and telling whether a name still leads to it."""

import functools
import itertools
import operator
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

Namespace = dict[str, Any]
_CROWDED = {"torch", *sys.stdlib_module_names}


def find_aliases(function: object, home: str, *, late: bool) -> list[tuple[Namespace, str]]:
    """Every module-level name that is bound to `function`, under any spelling.

    Just after the module `home` was imported, torch and the standard library are passed over, but for the part that
    holds it: they have most of the names in a process. A `late` search takes in everything, even modules that only
    others refer to: transformers replaces its entry in sys.modules, and the user's `transformers` is the replaced one.
    """
    own_part = _is_crowded(home) and ".".join(home.split(".")[:2])
    modules = [
        module
        for name, module in sys.modules.copy().items()
        if late or not _is_crowded(name) or (own_part and name.startswith(own_part))
    ]
    wanted = itertools.repeat(function)
    return [
        (namespace, name)
        for namespace in _namespaces(modules, follow_references=late)
        if any(map(operator.is_, tuple(namespace.values()), wanted))  # Most have none, and this runs at C speed.
        for name, value in tuple(namespace.items())
        if value is function
    ]


@functools.cache  # Every target asks for every module.
def _is_crowded(module: object) -> bool:
    return str(module).partition(".")[0] in _CROWDED


def _namespaces(modules: list[ModuleType], *, follow_references: bool) -> Iterator[Namespace]:
    seen = set()
    for module in modules:
        # Neither isinstance nor vars: both ask the object, and a lazy module answers by importing.
        if issubclass(type(module), ModuleType) and id(module) not in seen:
            seen.add(id(module))
            namespace = object.__getattribute__(module, "__dict__")
            yield namespace
            if follow_references:
                modules += [value for value in tuple(namespace.values()) if issubclass(type(value), ModuleType)]


def leads_to(outer: object, wrapper: object) -> bool:
    """Whether `outer` is `wrapper`, or holds it in one of the ways that wrappers hold what they wrap."""
    layer, seen = [outer], set[int]()
    for _ in range(12):  # Deeper than any real stack of wrappers; a bound, since proxies can invent attributes.
        if any(candidate is wrapper for candidate in layer):
            return True
        fresh = [candidate for candidate in layer if id(candidate) not in seen]
        seen.update(map(id, fresh))
        layer = [inner for candidate in fresh for inner in _held_by(candidate) if callable(inner)]
    return False


def _held_by(outer: object) -> Iterator[object]:
    for attribute in ("__wrapped__", "__func__", "fget"):
        yield getattr(outer, attribute, None)
    if isinstance(outer, functools.partial | functools.cached_property):
        yield outer.func
        yield from getattr(outer, "args", ())
    elif type(outer) is FunctionType:
        yield from outer.__defaults__ or ()
        yield from (outer.__kwdefaults__ or {}).values()
        for name in outer.__code__.co_names:
            value = outer.__globals__.get(name)
            if type(value) is FunctionType and hasattr(value, "__wrapped__"):  # As in `_original = library.function`.
                yield value
        for cell in outer.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
