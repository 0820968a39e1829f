"""One spelling of a piece of code, whatever its comments, docstrings and formatting, and whichever Python parsed it."""

import ast
from typing import Any

_NOT_CODE = {"ctx", "kind", "type_comment"}


def canonical(node: Any) -> str:
    kind = type(node)
    if kind is ast.Name:  # These two are most of any code.
        return node.id
    if kind is ast.Constant:
        return f"<{node.value!a}>"
    if kind is list:
        return f"[{','.join([canonical(item) for item in node if not _is_docstring(item)])}]"
    if kind is ast.JoinedStr:
        return _formatted_string(node)
    if not isinstance(node, ast.AST):
        return ascii(node)
    # Empty fields are left out, since each Python adds some.
    values = [(name, getattr(node, name, None)) for name in node._fields if name not in _NOT_CODE]
    fields = [f"{name}={canonical(value)}" for name, value in values if value or value is False]
    return f"{kind.__name__}({','.join(fields)})"


def _is_docstring(node: object) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant and type(node.value.value) is str


def _formatted_string(node: ast.JoinedStr) -> str:
    """Pythons split its literal text in different places."""
    parts = [""]
    for value in node.values:
        if isinstance(value, ast.Constant):
            parts[-1] += str(value.value)
        else:
            parts += [canonical(value), ""]
    return f"f{parts!a}"
