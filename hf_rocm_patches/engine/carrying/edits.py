"""Whether the code that a patch stands on is, in this process, what upstream published."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from hf_rocm_patches.engine.carrying.definitions import Definition, Source
from hf_rocm_patches.engine.carrying.fingerprints import read_published
from hf_rocm_patches.engine.declaration import Patch
from hf_rocm_patches.engine.targets import Entry, Modules, Target
from hf_rocm_patches.hardware.modules import locate, namespace_of

_DESCRIPTORS = {"property": "fget", "cached_property": "func", "staticmethod": "__func__", "classmethod": "__func__"}
"""With the attribute in which each holds its function."""


def first_edit(patch: Patch, originals: Mapping[Target, object]) -> str | None:
    """`originals` are what the patch's own wrappers stand around. What stands around those runs in any case."""
    package, published = patch.subject.package, read_published(patch)
    source = Source(package, locate(package))
    for target in patch.ground:
        definition = source.definition_of(target)
        if (definition and definition.fingerprint) not in published[str(target)]:
            return f"{target} differs from every release that this patch was made for"
        in_use = originals.get(target) or _in_use(target)
        if definition and in_use and _is_replaced(in_use, definition, package.partition(".")[0]):
            return f"other code has taken the place of {target}"
    return None


def _in_use(target: Target) -> object:
    if isinstance(target, Entry | Modules):
        return None
    first, *rest = target.name.split(".")
    found = namespace_of(target.module).get(first)
    for name in rest:
        found = inspect.getattr_static(found, name, None)
    return found


def _is_replaced(function: object, definition: Definition, library: str) -> bool:
    """Whether a `def` of the library has gone, or has more around it than its own decorators."""
    plain = [value for value in definition.values if isinstance(value, ast.FunctionDef)]
    if len(plain) != len(definition.values):
        return False
    decorators = max(
        sum(ast.unparse(decorator).rpartition(".")[2] not in _DESCRIPTORS for decorator in value.decorator_list)
        for value in plain
    )
    homes = [home for home in _homes_of_layers(function) if home.partition(".")[0] != "hf_rocm_patches"]
    if not decorators:  # Another module of the library may have replaced it too.
        return len(homes) != 1 or homes[0] not in definition.homes
    packages = [home.partition(".")[0] for home in homes]
    return library not in packages or sum(package != library for package in packages) > decorators


def _homes_of_layers(layer: Any) -> Iterator[str]:
    """The module of each wrapper, and then of the function inside them."""
    if holder := _DESCRIPTORS.get(type(layer).__name__):
        layer = getattr(layer, holder)
    while layer is not None:
        module = layer.__globals__.get("__name__") if type(layer) is FunctionType else type(layer).__module__
        yield str(module)
        layer = getattr(layer, "__wrapped__", None)
