"""Hooks whose pickles name torch alone, so that a model saved whole loads and runs without this package."""

import copy
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import fx, nn

Function = Callable[..., Any]


class Portable:
    """`partial(function, *args)`, which pickles as `stand_in(*args)`."""

    def __init__(self, function: Function, stand_in: Callable[..., "partial[Any]"], *args: Any) -> None:
        self._function, self._stand_in, self._args = function, stand_in, args

    def _arguments(self) -> tuple[Any, ...]:
        return self._args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*self._arguments(), *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Portable":
        return type(self)(self._function, self._stand_in, *copy.deepcopy(self._arguments(), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        stand_in = self._stand_in(*self._arguments())
        return partial, (stand_in.func, *stand_in.args)


class PortableMethod(Portable):
    """Kept on the model that it takes. It holds that weakly, so that `del model` still frees the GPU's memory."""

    def __init__(self, function: Function, stand_in: Callable[..., "partial[Any]"], model: nn.Module) -> None:
        super().__init__(function, stand_in, weakref.ref(model))

    def _arguments(self) -> tuple[Any, ...]:
        return (self._args[0](),)


def traced_input_cast(name: str) -> "partial[Any]":
    """A trace cannot loop, so this casts only the first argument, which is all that torch's layers take."""

    def cast(layer: Any, args: Any, kwargs: Any) -> Any:
        dtype = _either(args[0].is_floating_point(), getattr(layer, name).dtype, args[0].dtype, args)
        return (args[0].to(dtype),) + args[1:], kwargs  # noqa: RUF005

    return partial(fx.symbolic_trace(cast))


def traced_output_cast(reference: nn.Module, name: str, _unless_autocast: bool) -> "partial[Any]":
    def cast(reference: Any, layer: Any, args: Any, output: Any) -> Any:
        return output.to(getattr(reference, name).dtype)

    return partial(fx.symbolic_trace(cast), reference)


def traced_embeddings_cast(reference: nn.Module, name: str) -> "partial[Any]":
    def cast(reference: Any, layer: Any, args: Any, kwargs: Any) -> Any:
        like, given = getattr(reference, name), kwargs.get("inputs_embeds")
        is_absent = given == None  # noqa: E711 - `is` cannot be traced
        embeddings = _either(is_absent, like, given, args).to(like.dtype)
        _either(is_absent, {}, kwargs, args).__setitem__("inputs_embeds", embeddings)
        return args, kwargs

    return partial(fx.symbolic_trace(cast), reference)


def traced_hidden_states_cast(embedding: nn.Module) -> "partial[Any]":
    """Of a tuple, this casts only the first item."""

    def cast(embedding: Any, base: Any, args: Any, output: Any) -> Any:
        last = output[0].to(embedding.weight.dtype)
        is_tuple = output[:] == output
        fields = _either(is_tuple, {}, output, args)
        fields.__setitem__("last_hidden_state", last)
        states = fields.get("hidden_states", ())
        _either(states == (), {}, fields, args).__setitem__("hidden_states", states[:-1] + (last,))  # noqa: RUF005
        return _either(is_tuple, (last,) + output[1:], output, args)  # noqa: RUF005

    return partial(fx.symbolic_trace(cast), embedding)


def own_head_setter(model: nn.Module) -> "partial[Any]":
    return partial(type(model).set_output_embeddings, model)


def _either(flag: Any, if_true: Any, if_false: Any, traced_tuple: Any) -> Any:
    """A trace cannot branch. The empty slice turns the pair into a traced value, which a traced flag can index."""
    return ((if_false, if_true) + traced_tuple[:0])[flag]  # noqa: RUF005
