"""Reading a fix's source, for a way through it on which the library's own function does not run. It imports nothing."""

import ast
import functools
import inspect
from pathlib import Path

import hf_rocm_patches

_SITE = Path(hf_rocm_patches.__file__).parent.parent


def can_skip_its_original(fix):
    given = 0
    while isinstance(fix, functools.partial):
        given, fix = given + len(fix.args), fix.func
    code = inspect.unwrap(fix).__code__
    module = _parsed(Path(code.co_filename))
    [tree] = [node for node in ast.walk(module) if _first_line(node) == code.co_firstlineno]
    return not _Function(module, tree, given).always_runs_it()


def _first_line(node):
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    return is_function and min(part.lineno for part in [node, *node.decorator_list])


@functools.cache
def _parsed(path):
    return ast.parse(path.read_text())


def _find(module, name):
    """A function or method of that name, with its module: this one, or one of this package that it imports from."""
    imports = [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom)]
    paths = [_SITE.joinpath(*it.module.split("."), *alias) for it in imports for alias in [(), (it.names[0].name,)]]
    files = [file for path in paths for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists()]
    for home in [module, *map(_parsed, files)]:
        for node in ast.walk(home):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return home, node
    return None


class _Function:
    """A function that gets the original as the parameter at `position`."""

    def __init__(self, module, tree, position):
        self._module, self._tree = module, tree
        self._original = [it.arg for it in [*tree.args.posonlyargs, *tree.args.args] if it.arg != "self"][position]

    def always_runs_it(self):
        return self._block(self._tree.body) is True

    def _block(self, statements):
        """True: every way through runs it. False: some way leaves the function without. None: neither, so far."""
        return next((answer for answer in map(self._statement, statements) if answer is not None), None)

    def _statement(self, node):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return None
        if isinstance(node, ast.If):
            return self._runs(node.test) or self._either([node.body, node.orelse])
        if isinstance(node, ast.Match):
            return self._runs(node.subject) or self._either([*(case.body for case in node.cases), []])
        if isinstance(node, ast.For | ast.While):
            return self._either([node.body, []])
        if isinstance(node, ast.With):
            return any(map(self._runs, node.items)) or self._block(node.body)
        if isinstance(node, ast.Try):  # Its handlers are taken to be for a failure of the original itself.
            return self._block([*node.body, *node.orelse, *node.finalbody])
        return self._runs(node) or (False if isinstance(node, ast.Return | ast.Raise) else None)

    def _either(self, blocks):
        answers = set(map(self._block, blocks))
        return False if False in answers else True if answers == {True} else None

    def _runs(self, node):
        if isinstance(node, ast.BoolOp):
            return self._runs(node.values[0])
        if isinstance(node, ast.IfExp):
            return self._runs(node.test) or (self._runs(node.body) and self._runs(node.orelse))
        if isinstance(node, ast.Call):
            if self._is_it(node.func) or (ast.unparse(node.func).endswith("partial") and self._is_it(node.args[0])):
                return True
            for position, argument in enumerate(node.args):
                helper = self._is_it(argument) and _find(self._module, ast.unparse(node.func).rpartition(".")[2])
                if helper and _Function(*helper, position).always_runs_it():
                    return True
        return any(map(self._runs, ast.iter_child_nodes(node)))

    def _is_it(self, node):
        return isinstance(node, ast.Name) and node.id == self._original
