"""Who is asking for a part of torch.distributed, how, and whether they have their own plan for its absence."""

import ast
import builtins
import dis
import functools
import inspect
import linecache
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Handler(NamedTuple):
    """An `except` clause, or a `with suppress(...)`."""

    kinds: list[ast.expr]
    may_raise: bool


def instructions_from(frame: FrameType) -> Iterator[str]:
    """The names of the running instruction and of those after it."""
    names = (dis.opname[opcode] for opcode in frame.f_code.co_code[frame.f_lasti :: 2])
    return (name for name in names if name != "EXTENDED_ARG")


def is_at_a_dot(frame: FrameType) -> bool:
    """As against in `hasattr` or `getattr`, with which code asks whether the name is there."""
    return next(instructions_from(frame)) in ("LOAD_ATTR", "LOAD_METHOD")


def is_in_a_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def handles(frame: FrameType, error: type[Exception]) -> bool:
    """Whether the library is ready for this error, raised where the frame stands. If so, it must get it.

    Further out count the same module's functions, and the library's imports that led here, unless they raise anew.
    """
    if not _parsed(frame.f_code.co_filename).body:  # No source to tell by.
        return True
    if any(_catches(handler, error, frame) for handler in _handlers_at(frame)):
        return True
    outer = frame.f_back
    while outer:
        is_same_library = _library_of(outer) == _library_of(frame)
        if not is_same_library and outer.f_code.co_name == "<module>":  # Guards beyond it are for that module.
            break
        is_own_import = is_same_library and next(instructions_from(outer)) == "IMPORT_NAME"
        handlers = _handlers_at(outer) if is_own_import or outer.f_globals is frame.f_globals else []
        if any(_catches(handler, error, outer) and not handler.may_raise for handler in handlers):
            return True
        outer = outer.f_back
    return False


@functools.cache
def imported_names(filename: str) -> dict[str, str]:
    """What each name that a file imports from torch.distributed stands for."""
    paths: dict[str, str] = {}
    for node in ast.walk(_parsed(filename)):
        if isinstance(node, ast.ImportFrom) and not node.level:
            paths |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            paths |= {alias.asname: alias.name for alias in node.names if alias.asname}
    return {name: path for name, path in paths.items() if path.startswith("torch.distributed.")}


def _library_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _catches(handler: _Handler, error: type[Exception], frame: FrameType) -> bool:
    names = [kind.id if isinstance(kind, ast.Name) else "" for kind in handler.kinds]
    kinds = [frame.f_globals.get(name) or getattr(builtins, name, None) for name in names]
    # What is not plainly a class, such as `errors.ANY`, may well catch it.
    return any(not isinstance(kind, type) or issubclass(error, kind) for kind in kinds)


def _handlers_at(frame: FrameType) -> list[_Handler]:
    return _handlers_in(_parsed(frame.f_code.co_filename), frame.f_lineno)


@functools.cache
def _parsed(filename: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The library's own SyntaxWarnings are not ours to repeat.
        return ast.parse("".join(linecache.getlines(filename)))


def _handlers_in(node: ast.AST, line: int) -> list[_Handler]:
    """Those around the line, within its own function."""
    handlers: list[_Handler] = []
    while inner := next((child for child in _blocks_of(node) if child.lineno <= line <= (child.end_lineno or 0)), None):
        if inner in getattr(node, "body", ()):
            handlers = [] if isinstance(node, _FUNCTIONS) else [*handlers, *_handlers_of(node)]
        node = inner
    return handlers


def _blocks_of(node: ast.AST) -> Iterator[ast.stmt | ast.ExceptHandler]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            yield child
        elif isinstance(child, ast.match_case):
            yield from child.body


def _handlers_of(node: ast.AST) -> Iterator[_Handler]:
    for clause in getattr(node, "handlers", ()):
        kinds = clause.type.elts if isinstance(clause.type, ast.Tuple) else [clause.type or ast.Name("BaseException")]
        yield _Handler(kinds, any(isinstance(part, ast.Raise) for part in ast.walk(clause)))
    for manager in (item.context_expr for item in getattr(node, "items", ())):
        if isinstance(manager, ast.Call) and ast.unparse(manager.func).endswith("suppress"):
            yield _Handler(manager.args, may_raise=False)
