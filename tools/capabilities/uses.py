"""The uses of the compute capability in a package's source. Nothing is imported."""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from hf_rocm_patches.engine.carrying.canonical import canonical

_READERS = ("get_device_capability", "get_arch_list", "nvmlDeviceGetCudaComputeCapability")
_NVIDIA_SMI_QUERY = re.compile(r"query-gpu=\S*compute_cap")
_A_VERSION = re.compile(r"version|sys_info", re.IGNORECASE)
_TEST_HELPERS = {"testing_utils.py", "test_utils"}
_TOP = "(top level)"


class Use(NamedTuple):
    place: str
    """`path/in/package.py:Class.function`."""
    code: list[ast.AST]
    """Its statements and conditions that read the capability, or something computed from it."""

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("\n".join(map(canonical, self.code)).encode()).hexdigest()[:12]


def uses_in(package: Path) -> list[Use]:
    """Where it is read, and where a function or constant is used that hands on what was read."""
    paths = {path.relative_to(package).as_posix(): path for path in sorted(package.rglob("*.py"))}
    texts = {name: path.read_text("utf-8") for name, path in paths.items() if not _TEST_HELPERS & set(name.split("/"))}
    helpers = {name for use in _uses(texts, _READERS) for name in _handed_on(use)}
    return list(_uses(texts, {*_READERS, *helpers}))


def _uses(texts: dict[str, str], readers: Collection[str]) -> Iterator[Use]:
    words = (*readers, "major", "compute_cap")
    for name, text in texts.items():
        if not any(word in text for word in words):
            continue
        tree = ast.parse(text)
        renamed = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.name in readers}
        scopes = defaultdict[str, list[ast.AST]](list)
        for scope, piece in _pieces(tree, ()):
            scopes[scope].append(piece)
        for scope, pieces in scopes.items():
            if code := list(_depending_on({*readers, *filter(None, renamed)}, pieces)):
                yield Use(f"{name}:{scope}", code)


def _pieces(node: ast.AST, scope: tuple[str, ...]) -> Iterator[tuple[str, ast.AST]]:
    """Simple statements whole, and the expressions that head compound ones."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _pieces(child, (*scope, child.name))
        elif isinstance(child, ast.expr | ast.stmt) and not {"cases", "body"} & _blocks_of(child):
            yield ".".join(scope) or _TOP, child
        else:
            yield from _pieces(child, scope)


def _blocks_of(node: ast.AST) -> set[str]:
    return {name for name, value in ast.iter_fields(node) if isinstance(value, list)}


def _depending_on(names: set[str], pieces: list[ast.AST]) -> Iterator[ast.AST]:
    variables: set[str] = set()
    for piece in pieces:
        is_wording = isinstance(piece, ast.Raise) or (isinstance(piece, ast.Expr) and "logger." in ast.unparse(piece))
        if not is_wording and any(_reads(node, names, variables) for node in ast.walk(piece)):
            variables |= _assigned_by(piece) if _keeps_it(piece, names) else set()
            yield piece


def _reads(node: ast.AST, names: set[str], variables: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in names or name in variables
        case ast.Attribute(owner, "major"):
            return not _A_VERSION.search(ast.unparse(owner))
        case ast.Attribute(_, name):
            return name in names
        case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]):
            return _reads(ast.Attribute(owner, name), names, variables)
        case ast.Constant(str(text)):
            return bool(_NVIDIA_SMI_QUERY.search(text))
    return False


def _keeps_it(piece: ast.AST, names: set[str]) -> bool:
    """Whether a statement's value is the capability in some form, and not what another function made with its help."""
    match getattr(piece, "value", None):
        case ast.Call(ast.Name(function) | ast.Attribute(_, function)):
            return function in {*names, "getattr", "bool", "float", "int", "str", "tuple", "max", "min", "any", "all"}
    return True


def _assigned_by(piece: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(piece) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _handed_on(use: Use) -> set[str]:
    """The module's constants that hold it, or its function that returns it."""
    scope, kept = use.place.partition(":")[2], [piece for piece in use.code if _keeps_it(piece, set(_READERS))]
    if scope == _TOP:
        return {name for piece in kept for name in _assigned_by(piece)}
    return {scope} if any(isinstance(piece, ast.Return) for piece in kept) else set()
