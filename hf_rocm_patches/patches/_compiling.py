"""For fixes that run inside a compiled forward pass."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def compile_time_constant(function: F) -> F:
    """Have torch.compile call the function as it traces, and keep the result. The function may then log and import.

    This is `torch.compiler.assume_constant_result`, which activation cannot use: it imports all of dynamo.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


@compile_time_constant
def is_exporting() -> bool:
    import torch

    # Not traced: older dynamo takes every compilation for an export.
    return getattr(torch.compiler, "is_exporting", bool)()
