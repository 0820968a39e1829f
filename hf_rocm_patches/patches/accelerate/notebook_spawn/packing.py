"""Carrying a function and its arguments to a spawned rank, so that they arrive much as they would through a fork."""

import functools
import importlib
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy
import torch
from torch.multiprocessing.reductions import reduce_typed_storage

from hf_rocm_patches.patches.accelerate.notebook_spawn.naming import describe
from hf_rocm_patches.patches.accelerate.notebook_spawn.sharing import (
    is_shared,
    reduce_shared_array,
    works_only_through_fork,
)

_CachedFunction = type(functools.cache(print))


class ForkOnlyError(pickle.PicklingError):
    """A queue or lock was made for forked processes, and a spawned one cannot open it."""


@dataclass
class Parcel:
    pickled: bytes
    shared: list[Any]
    """Queues, locks and shared memory. multiprocessing hands these over itself, as it starts each rank."""
    has_definitions: bool
    """Whether it holds code that a rank could not import."""


def pack(function: Any, args: tuple[Any, ...], imported_names: Collection[str]) -> Parcel:
    """`imported_names` are those that the rank will have in `__main__` already."""
    stream = io.BytesIO()
    packer = _Packer(stream, imported_names)
    try:
        packer.dump((function, args))
    except ForkOnlyError:
        raise ForkOnlyError(
            f"{describe(packer.latest, function, args)} cannot reach a spawned process. "
            'Create it from multiprocessing.get_context("spawn")'
        ) from None
    except (pickle.PicklingError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise pickle.PicklingError(
            f"notebook_launcher cannot send {describe(packer.latest, function, args)} to its spawned ranks: {error}. "
            "Create it inside the launched function."
        ) from error
    cells = {name: linecache.cache[name] for name in packer.source_files if name in linecache.cache}
    packer.dump((dict(packer.definitions), cells))
    return Parcel(stream.getvalue(), packer.shared, has_definitions=bool(packer.source_files or packer.definitions))


def unpack(parcel: Parcel) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    unpacker = _Unpacker(parcel)
    function, args = unpacker.load()
    definitions, cells = unpacker.load()
    linecache.cache.update(cells)  # For tracebacks, and for compilers that read source, as Triton does.
    # Plain pickle looks them up there: in DataLoader workers, queues and torch.save.
    for name, definition in definitions.items():
        definition.__qualname__ = name
        if "." not in name:
            setattr(sys.modules["__main__"], name, definition)
    return function, args


class _Packer(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, imported_names: Collection[str]) -> None:
        super().__init__(stream)
        self._imported_names = imported_names
        self.shared: list[Any] = []
        self.definitions: dict[str, Any] = {}
        self.source_files: set[str] = set()
        self.latest: Any = None  # After a failure, the object that caused it.

    def reducer_override(self, obj: Any) -> Any:
        self.latest = obj
        kind = type(obj)
        if is_shared(obj):
            if works_only_through_fork(obj):
                raise ForkOnlyError
            self.shared.append(obj)
            return _shared_object, (len(self.shared) - 1,)
        if issubclass(kind, numpy.ndarray) and (reduced := reduce_shared_array(obj)):
            return reduced
        if kind is torch.TypedStorage:  # Its own pickling would give each view of a tensor a separate copy.
            return reduce_typed_storage(obj)
        if kind is torch.UntypedStorage:
            return _reduce_storage(obj)
        if kind is not ModuleType and issubclass(kind, ModuleType) and obj.__name__ in sys.modules:
            return importlib.import_module, (obj.__name__,)  # Such as torch.backends.cudnn, which cloudpickle rejects.
        if kind is CodeType:  # cloudpickle drops the file name.
            self.source_files.add(obj.co_filename)
            return marshal.loads, (marshal.dumps(obj),)
        if kind is functools.cached_property:  # It holds a lock before Python 3.12.
            return kind, (obj.func,), {"attrname": obj.attrname}
        if name := name_in_main(obj):
            if name.partition(".")[0] in self._imported_names:
                return NotImplemented
            self.definitions[name] = obj
            if kind is _CachedFunction:
                return _cached, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        self._shared = parcel.shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return functools.partial(found, among=self._shared) if found is _shared_object else found


def _shared_object(index: int, *, among: list[Any]) -> Any:
    return among[index]


def name_in_main(definition: Any) -> str | None:
    """The name under which plain pickle would find a class or function in `__main__`."""
    is_definition = issubclass(type(definition), (type, FunctionType, _CachedFunction))
    if not is_definition or getattr(definition, "__module__", None) != "__main__":
        return None
    name = getattr(definition, "__qualname__", "")
    found: Any = sys.modules["__main__"]
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is definition else None


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_storage(storage: Any) -> tuple[Any, ...]:
    if storage.filename:  # From torch.from_file(shared=True), whose writes must reach the file.
        return _map_storage, (storage.filename, storage.nbytes())
    stream = io.BytesIO()
    torch.save(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage), stream)
    return _load_storage, (stream.getvalue(),)


def _map_storage(filename: str, size: int) -> Any:
    return torch.UntypedStorage.from_file(filename, True, size)


def _load_storage(saved: bytes) -> Any:
    # As loaded, it cannot be resized.
    return torch.load(io.BytesIO(saved), weights_only=True).untyped_storage().clone()
