"""Hooks whose pickles name torch alone, so that a model saved whole loads and runs without this package."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import fx, nn

Function = Callable[..., Any]


class Portable:
    """`partial(function, *args)`, which pickles as `stand_in(*args)`."""

    def __init__(self, function: Function, stand_in: Callable[..., "partial[Any]"], *args: Any) -> None:
        self._function, self._stand_in, self._args = function, stand_in, args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*self._args, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Portable":
        return Portable(self._function, self._stand_in, *copy.deepcopy(self._args, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        stand_in = self._stand_in(*self._args)
        return partial, (stand_in.func, *stand_in.args)


def traced_input_cast(name: str) -> "partial[Any]":
    """A trace cannot loop, so this casts only the first argument, which is all that torch's layers take."""

    def cast(layer: Any, args: Any, kwargs: Any) -> Any:
        # Nor can it branch. The empty slice turns the pair into a traced value, which a traced flag can index.
        dtypes = (args[0].dtype, getattr(layer, name).dtype) + args[:0]  # noqa: RUF005
        return (args[0].to(dtypes[args[0].is_floating_point()]),) + args[1:], kwargs  # noqa: RUF005

    return partial(fx.symbolic_trace(cast))


def traced_output_cast(reference: nn.Module, name: str, _unless_autocast: bool) -> "partial[Any]":
    def cast(reference: Any, layer: Any, args: Any, output: Any) -> Any:
        return output.to(getattr(reference, name).dtype)

    return partial(fx.symbolic_trace(cast), reference)


def traced_no_cast(_embedding: nn.Module) -> "partial[Any]":
    """A trace cannot tell a tuple from a model's output. The head's own cast keeps such a model running."""

    def unchanged(layer: Any, args: Any, output: Any) -> Any:
        return output

    return partial(fx.symbolic_trace(unchanged))


def own_head_setter(model: nn.Module) -> "partial[Any]":
    return partial(type(model).set_output_embeddings, model)
