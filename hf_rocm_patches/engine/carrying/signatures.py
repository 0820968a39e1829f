"""Whether a fix takes every call that its target takes."""

import ast
import inspect
from collections.abc import Iterator, Sequence

from hf_rocm_patches.engine.declaration import Fix

Call = tuple[int, list[str]]
"""How many arguments are passed by position, and which by name."""

_MANY = 50
_ANY_NAME = "any other name"
_UNKNOWN_SIGNATURE = ast.parse("def unknown(*args, **kwargs): pass").body[0]


def accepts_every_call(fix: Fix, values: Sequence[ast.AST], *, is_member: bool) -> bool:
    signature = inspect.signature(fix)
    try:
        for value in values:
            for count, names in _calls_of(value, is_member):
                signature.bind("original", *range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _calls_of(function: ast.AST, is_member: bool) -> Iterator[Call]:
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
        yield from _calls_of(_UNKNOWN_SIGNATURE, is_member)
        return
    decorators = {getattr(node, "id", None) or getattr(node, "attr", None) for node in function.decorator_list}
    if decorators & {"setter", "deleter", "overload"}:
        return
    parameters = function.args
    positional = [parameter.arg for parameter in [*parameters.posonlyargs, *parameters.args]]
    required = len(positional) - len(parameters.defaults)
    keywords = [parameter.arg for parameter in parameters.kwonlyargs]
    required_keywords = [name for name, default in zip(keywords, parameters.kw_defaults, strict=True) if not default]
    keywords += [_ANY_NAME] if parameters.kwarg else []
    fewest_by_position = max(len(parameters.posonlyargs), is_member and "staticmethod" not in decorators)

    yield max(required, fewest_by_position), required_keywords
    for count in range(fewest_by_position, len(positional) + 1):
        yield count, [*positional[count:], *keywords]
    if parameters.vararg:
        yield len(positional) + _MANY, keywords
