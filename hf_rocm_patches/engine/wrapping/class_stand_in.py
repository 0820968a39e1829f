"""What takes a class's place. Python has no hook for calling one class, so it is another that answers as the first."""

import abc
import dis
import gc
import inspect
import itertools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FunctionType
from typing import Any

from hf_rocm_patches.engine.wrapping.swap import swapped


def class_stand_in(original: type, construct: Callable[..., Any], *, takes_its_name: bool) -> type:
    """A class that is called as `construct`. Its subclasses are built as usual.

    pickle, `except` and dataclasses' `==` go by the very class. So where the stand-in `takes_its_name`, the original's
    objects and subclasses become the stand-in's.
    """
    if takes_its_name and (method := _method_that_passes_it_to_super(original)):
        raise TypeError(
            f"{original.__name__}.{method} calls super({original.__name__}, ...), which cannot work once that name is "
            "patched; wrap the class's __init__ instead"
        )
    stand_in: Any = None

    class Delegating(type):
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            if cls is not stand_in:
                return super().__call__(*args, **kwargs)
            built = construct(*args, **kwargs)
            if takes_its_name:
                _adopt(built, original, cls)
            return built

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original) if cls is stand_in else super().__instancecheck__(instance)

        def __subclasscheck__(cls, subclass: type) -> bool:
            if cls is not stand_in:
                return super().__subclasscheck__(subclass)
            # Not issubclass: an abstract class asks each of its subclasses in turn, this one too.
            return subclass is cls or original in subclass.__mro__

        def __eq__(cls, other: object) -> bool:  # For tables that are keyed by the class.
            return other is cls or (cls is stand_in and other is original)

        def __hash__(cls) -> int:
            return hash(original) if cls is stand_in else type.__hash__(cls)

        def __getattribute__(cls, name: str) -> Any:
            return vars(original) if cls is stand_in and name == "__dict__" else super().__getattribute__(name)

        def __getattr__(cls, name: str) -> Any:
            if cls is stand_in and name == "__signature__":  # Else inspect would show that of __call__ above.
                with suppress(ValueError):
                    return inspect.signature(original)
            if cls is stand_in:
                return original if name == "__wrapped__" else getattr(original, name)
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")

        def __setattr__(cls, name: str, value: object) -> None:
            setattr(original, name, value) if cls is stand_in else super().__setattr__(name, value)

        def __delattr__(cls, name: str) -> None:
            delattr(original, name) if cls is stand_in else super().__delattr__(name)

    # Where it stands under another name, `construct` has that name, by which pickle must find it.
    identity = {name: getattr(construct, name) for name in ("__module__", "__qualname__", "__doc__")}
    try:
        stand_in = _subclass(original, Delegating, identity)
    except (TypeError, AttributeError):  # It cannot be subclassed, as native classes and enums often cannot.
        for name in ("__getitem__", "__iter__", "__len__", "__contains__"):  # What an enum's class answers.
            if hasattr(type(original), name):
                setattr(Delegating, name, staticmethod(getattr(original, name)))
        stand_in = Delegating(original.__name__, (), identity)
    if takes_its_name:
        children: list[type] = type.__subclasses__(original)
        for found in [*gc.get_referrers(original), *children]:
            _adopt(found, original, stand_in)
    return stand_in


def _subclass(original: type, delegating: type, identity: dict[str, Any]) -> type:
    # With ABCMeta, so that a class may still inherit from both this and an abstract one.
    inherited = abc.ABCMeta if type(original) is type else type(original)
    metaclass = type(inherited.__name__, (delegating, inherited), {})
    with ExitStack() as unnoticed:  # A base class may keep a register of its subclasses.
        with suppress(TypeError):
            unnoticed.enter_context(swapped(original, "__init_subclass__", classmethod(lambda _: None)))
        return metaclass(original.__name__, (original,), identity | {"__slots__": ()})


def _adopt(found: Any, original: type, stand_in: type) -> None:
    """Make an object or a subclass of the original one of the stand-in. Native ones stay as they are."""
    if found is not stand_in and stand_in.__base__ is original:
        with suppress(TypeError):
            if type(found) is original:
                object.__setattr__(found, "__class__", stand_in)
            elif issubclass(type(found), type) and any(base is original for base in found.__bases__):
                found.__bases__ = tuple(stand_in if base is original else base for base in found.__bases__)


def _method_that_passes_it_to_super(original: type) -> str | None:
    for name, member in vars(original).items():
        function = getattr(member, "__func__", member)
        if isinstance(function, FunctionType):
            code = [(step.opname, step.argval) for step in dis.get_instructions(inspect.unwrap(function))]
            if (("LOAD_GLOBAL", "super"), ("LOAD_GLOBAL", original.__name__)) in itertools.pairwise(code):
                return name
    return None
