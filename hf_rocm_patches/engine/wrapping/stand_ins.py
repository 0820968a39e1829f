"""What takes a function's place where a plain function would not do: an `async def`, `__init__`, a dict's entry."""

import functools
import inspect
import operator
import pkgutil
from collections.abc import Callable
from types import MethodType
from typing import Any

import wrapt


class FunctionStandIn(wrapt.ObjectProxy):
    """Shows the original's code, by which frameworks decide whether to await and what to pass. Calls go to `call`."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        super().__init__(original)
        self._self_call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._self_call(*args, **kwargs)
        # A plain fix may answer without calling the original. The caller awaits all the same.
        return _ready(result) if inspect.iscoroutinefunction(self) and not inspect.isawaitable(result) else result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: object) -> Any:
        return pkgutil.resolve_name, (f"{self._self_call.__module__}:{self._self_call.__qualname__}",)

    def __copy__(self) -> "FunctionStandIn":
        return self

    def __deepcopy__(self, memo: object) -> "FunctionStandIn":
        return self


async def _ready(result: object) -> object:
    return result


class EntryStandIn:
    """pickle finds a function by its name, which here still leads to the original. This is found by its place."""

    def __init__(self, call: Callable[..., Any], original: Callable[..., Any], table: str, key: str) -> None:
        functools.update_wrapper(self, original)
        self._call, self._place = call, (_Named(table), key)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, self._place

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def __copy__(self) -> "EntryStandIn":
        return self

    def __deepcopy__(self, memo: object) -> "EntryStandIn":
        return self


class _Named:
    def __init__(self, path: str) -> None:
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._path,)
