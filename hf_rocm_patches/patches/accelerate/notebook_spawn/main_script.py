"""A spawned process imports its parent's script again, which is safe only where the script guards its launch."""

import ast
import linecache
import multiprocessing.spawn
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import Any

from hf_rocm_patches.engine import swapped

_SIGNS_OF_A_GUARD = {"__main__", "__mp_main__", "current_process", "parent_process"}


@contextmanager
def script_not_imported() -> Iterator[None]:
    """Processes that are spawned inside the block start with an empty `__main__`."""
    original = multiprocessing.spawn.get_preparation_data

    def without_main(name: str) -> dict[str, Any]:
        return {key: value for key, value in original(name).items() if not key.startswith("init_main_from_")}

    with swapped(multiprocessing.spawn, "get_preparation_data", without_main):
        yield


def names_defined_on_import() -> set[str] | None:
    """The names that a spawned process finds in `__main__`: none in a notebook, which is not imported again.

    None for a script that would launch again when it is imported. In doubt it is taken to have a guard.
    """
    main = sys.modules["__main__"]
    path = getattr(main, "__file__", None)
    # multiprocessing never imports a package's __main__.py again.
    if path is None or getattr(main.__spec__, "name", "").rpartition(".")[2] == "__main__":
        return set()
    try:
        script = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):  # Edited since it started, or compiled.
        return set(vars(main))
    conditions = [node for node in ast.walk(script) if isinstance(node, ast.If)]
    if not _may_be_guarded(main, conditions):
        return None
    guards = [node for node in conditions if "__name__" in _names_read(node.test)]
    guarded = {node for guard in guards for statement in guard.body for node in ast.walk(statement)}
    return set(vars(main)) - (_names_bound(guarded) - _names_bound(set(ast.walk(script)) - guarded))


def _may_be_guarded(main: ModuleType, conditions: list[ast.If]) -> bool:
    """Whether any code between the script's top level and this call asks which process it is in."""
    on_environment = [node for node in conditions if _names_read(node.test) & {"environ", "getenv"}]
    for frame, line in traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]):
        if frame.f_globals.get("__package__") != __package__ and _asks_which_process(frame.f_code):
            return True
        if frame.f_globals is vars(main):
            if any(node.lineno <= line <= (node.end_lineno or 0) for node in on_environment):
                return True
            if frame.f_code.co_name == "<module>":
                return False
    return True  # The script has ended, and a thread of it is launching.


def _asks_which_process(code: CodeType) -> bool:
    return not _SIGNS_OF_A_GUARD.isdisjoint([*code.co_names, *code.co_consts]) or any(
        _asks_which_process(inner) for inner in code.co_consts if isinstance(inner, CodeType)
    )


def _names_read(condition: ast.expr) -> set[str | None]:
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(condition)}


def _names_bound(nodes: set[ast.AST]) -> set[str]:
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return assigned | {node.name for node in nodes if isinstance(node, definitions)}
