"""Putting one fix around one target."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hf_rocm_patches.engine.declaration import Fix
from hf_rocm_patches.engine.targets import Binding, Entry, Target
from hf_rocm_patches.engine.wrapping.aliases import Namespace, find_aliases, leads_to

_CACHE_METHODS = ("cache_clear", "cache_info", "cache_parameters")


class MissingTargetError(LookupError):
    pass


class Switch:
    """Shared by a patch's layers. Off, they pass calls through: others may have wrapped them, or hold on to them."""

    on = False
    may_bypass: bool | None = None
    """What `may_bypass` has answered for the code that is wrapped now."""


class Layer:
    """A fix around a target."""

    def __init__(self, target: Target, fix: Fix, switch: Switch) -> None:
        self.target = target
        self._switch = switch
        self._fix = fix
        self._owner, self._name = _owner_of(target)
        self.original = self._current()
        if self.original is None:
            raise MissingTargetError(f"{target} does not exist")
        self._installed: object = None
        self._aliases: list[tuple[Namespace, str]] = []

    def install(self, *, late: bool) -> None:
        """`late`: the program may have used the library already, and hold modules that sys.modules has dropped."""
        if isinstance(self.target, Entry):
            self._installed = self._owner[self._name] = self._replacement(self.original)
            return
        self._installed = self._replacement(self.original)
        setattr(self._owner, self._name, self._installed)
        if not isinstance(self.target, Binding) and not inspect.isclass(self._owner):
            self._aliases = find_aliases(self.original, self.target.module, late=late)
            for namespace, name in self._aliases:
                namespace[name] = self._installed

    def remove(self) -> None:
        """Put the original back wherever nothing has been put on top."""
        if self._installed is None:
            return
        if self._current() is self._installed:
            if isinstance(self.target, Entry):
                self._owner[self._name] = self.original
            else:
                setattr(self._owner, self._name, self.original)
        for namespace, name in self._aliases:
            if namespace.get(name) is self._installed:
                namespace[name] = self.original

    def survives(self) -> bool:
        """Whether the target still leads here, now that its module has run again."""
        try:
            return leads_to(Layer(self.target, self._fix, self._switch).original, self._wrapper)
        except MissingTargetError:
            return False

    def bypassed_at(self) -> str | None:
        """A name in the library that led to this layer and no longer does. The library calls through its aliases."""
        if not leads_to(self._current(), self._wrapper):
            return str(self.target)
        library = self.target.module.partition(".")[0]
        for namespace, name in self._aliases:
            module = str(namespace.get("__name__"))
            if module.partition(".")[0] == library and not leads_to(namespace.get(name), self._wrapper):
                return f"{module}:{name}"
        return None

    def _current(self) -> Any:
        if isinstance(self.target, Entry):
            return self._owner.get(self._name)
        return inspect.getattr_static(self._owner, self._name, None)

    def _replacement(self, original: Any) -> object:
        if isinstance(original, property):
            return original.getter(self._wrap(original.fget))
        if isinstance(original, functools.cached_property):
            replacement = copy.copy(original)
            replacement.func = self._wrap(original.func)
            return replacement
        if type(original) in (staticmethod, classmethod):
            return type(original)(self._wrap(original.__func__))
        return self._wrap(original)

    def _wrap(self, original: Any) -> Callable[..., Any]:
        if not callable(original):
            raise TypeError(f"{self.target} is not a function")
        fix, switch = self._fix, self._switch

        # A plain function: torch.compile skips a wrapt.FunctionWrapper in silence, and pickle raises on one.
        @functools.wraps(original, updated=() if inspect.isclass(original) else functools.WRAPPER_UPDATES)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if switch.on:
                return fix(original, *args, **kwargs)
            return original(*args, **kwargs)

        for method in _CACHE_METHODS:
            if hasattr(original, method):
                setattr(wrapper, method, getattr(original, method))
        if inspect.isfunction(original) and not hasattr(original, "__wrapped__"):
            with suppress(NameError):  # From Python 3.14, for an annotation that only a type checker can read.
                vars(wrapper)["__signature__"] = inspect.signature(original)  # getfullargspec ignores `__wrapped__`.
        # pickle looks a function up by these, and must find this one. Else cloudpickle and dill would save our code.
        if isinstance(self.target, Binding) or (inspect.isclass(self._owner) and self._name not in vars(self._owner)):
            wrapper.__module__, wrapper.__qualname__ = self.target.module, self.target.name
        self._wrapper = self._stand_in(original, wrapper)
        return self._wrapper

    def _stand_in(self, original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        # Scripts filter their options by `Trainer.__init__.__code__.co_varnames`, and nobody compiles a constructor.
        is_constructor = self._name == "__init__" and inspect.isfunction(original)
        is_async = inspect.iscoroutinefunction(original) or inspect.isasyncgenfunction(original)
        if not (is_constructor or is_async or isinstance(self.target, Entry) or inspect.isclass(original)):
            return wrapper
        from hf_rocm_patches.engine.wrapping.class_stand_in import class_stand_in
        from hf_rocm_patches.engine.wrapping.stand_ins import EntryStandIn, FunctionStandIn

        if is_constructor or is_async:
            return FunctionStandIn(original, wrapper)
        if isinstance(self.target, Entry) and not inspect.isclass(original):
            return EntryStandIn(wrapper, original, f"{self.target.module}:{self.target.name}", self.target.key)
        at_home = (original.__module__, original.__qualname__) == (self.target.module, self.target.name)
        return class_stand_in(original, wrapper, takes_its_name=at_home or type(self.target) is Target)


def _owner_of(target: Target) -> tuple[Any, str]:
    """The module, class or dict that holds the target, and its name there."""
    *path, name = [*target.name.split("."), *([target.key] if isinstance(target, Entry) else [])]
    owner = sys.modules.get(target.module)  # Not the module that a hook is given: a lazy one may have replaced it.
    for part in path:
        owner = inspect.getattr_static(owner, part, None)
    if owner is None:
        raise MissingTargetError(f"{target} does not exist")
    return owner, name
