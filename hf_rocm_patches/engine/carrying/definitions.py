"""What a library's source binds a name to."""

import ast
import hashlib
import importlib.util
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from hf_rocm_patches.engine.carrying.canonical import canonical
from hf_rocm_patches.engine.carrying.excerpts import ModuleText
from hf_rocm_patches.engine.targets import Entry, Modules, Target
from hf_rocm_patches.hardware.modules import below

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@dataclass
class Definition:
    code: list[object] = field(default_factory=list)
    """Every statement that binds the name, with the conditions around it, and what an alias or an import leads to."""
    values: list[ast.AST] = field(default_factory=list)
    """What the name may be in the end: a `def`, a class, or a statement whose value cannot be read."""
    homes: set[str] = field(default_factory=set)
    """The modules that hold such a `def` or class."""

    @property
    def fingerprint(self) -> str:
        return _hash(canonical(self.code))


class Source:
    """One release of one library. Raises where a module is there, but its source is not."""

    def __init__(self, package: str, spec: ModuleSpec | None) -> None:
        if spec is None:
            raise LookupError(f"{package} cannot be found")
        self._package, self._spec = package, spec
        self._texts: dict[str, ModuleText | None] = {}
        self._parsed_whole: set[str] = set()

    def definition_of(self, target: Target) -> Definition | None:
        if isinstance(target, Modules):  # Its fix is for any source, so all that counts is that the module is there.
            return Definition() if self.spec_of(target.module) else None
        found = _Search.of(self, target).found
        return found if found.values else None

    def fingerprint(self, target: Target) -> str | None:
        definition = self.definition_of(target)
        return definition.fingerprint if definition else None

    def text_fingerprint(self, target: Target) -> str:
        """Of the text that may bind the target, comments and all. It takes no parsing."""
        text = self._text_of(target.module)
        return _hash(text.excerpt(target.name.split(".")) if text else "")

    def is_self_contained(self, target: Target) -> bool:
        """Whether that text alone decides the target's definition."""
        return len(_Search.of(self, target).visited) == 1 and target.module not in self._parsed_whole

    def owns(self, module: str) -> bool:
        return f"{module}.".startswith(f"{self._package}.")

    def spec_of(self, module: str) -> ModuleSpec | None:
        parent, _, child = module.rpartition(".")
        return self._spec if module == self._package else below(self.spec_of(parent), child)

    def statements(self, module: str, path: Sequence[str]) -> list[ast.stmt]:
        """At least those of the module that bind `path`."""
        if (text := self._text_of(module)) is None:
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The library's own SyntaxWarnings are not ours to repeat.
            try:
                return ast.parse(text.excerpt(path)).body
            except SyntaxError:
                self._parsed_whole.add(module)
                return ast.parse(text.text).body

    def _text_of(self, module: str) -> ModuleText | None:
        if module not in self._texts:
            self._texts[module] = self._read(module)
        return self._texts[module]

    def _read(self, module: str) -> ModuleText | None:
        spec: Any = self.spec_of(module)
        if spec is None or spec.origin is None or isinstance(spec.loader, ExtensionFileLoader):
            return None
        if (text := spec.loader.get_source(spec.name)) is None:
            raise LookupError(f"{module} has no source")
        return ModuleText(text)


class _Search:
    def __init__(self, source: Source, key: str | None) -> None:
        self.found = Definition()
        self._source, self._key = source, key
        self.visited: set[tuple[str, ...]] = set()

    @classmethod
    def of(cls, source: Source, target: Target) -> "_Search":
        search = cls(source, target.key if isinstance(target, Entry) else None)
        search.follow(target.module, target.name.split("."))
        return search

    def follow(self, module: str, path: Sequence[str]) -> bool:
        """Whether it found anything."""
        before = len(self.found.code)
        if self._source.owns(module) and (module, *path) not in self.visited:
            self.visited.add((module, *path))
            self._in_block(self._source.statements(module, path), module, (), path)
        return len(self.found.code) > before

    def _in_block(self, statements: Sequence[Any], module: str, scope: Sequence[str], path: Sequence[str]) -> None:
        """`scope` names the classes that the statements are in."""
        for statement in statements:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                if statement.name == path[0] and path[1:]:
                    self._in_block(statement.body, module, [*scope, path[0]], path[1:])
                elif statement.name == path[0]:
                    self._add(statement, statement)
                    self.found.homes.add(module)
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                self._in_import(statement, module, path)
            elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
                self._in_assignment(statement, module, scope, path)
            elif isinstance(statement, ast.Expr):
                if any(name[0] == path[0] for name in _names_used(statement)):  # Such as setattr, or a dict's update.
                    self._add(statement, None)
            else:
                self._in_compound(statement, module, scope, path)

    def _in_import(self, statement: ast.Import | ast.ImportFrom, module: str, path: Sequence[str]) -> None:
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                if (alias.asname or alias.name) == path[0]:
                    leads_on = bool(path[1:]) and self.follow(alias.name, path[1:])
                    self._add(["", alias.name], None if leads_on else statement)
            elif alias.name == "*":
                self.follow(self._origin_of(statement, module), path)
            elif (alias.asname or alias.name) == path[0]:
                origin = self._origin_of(statement, module)
                leads_on = self.follow(origin, [alias.name, *path[1:]])
                leads_on = leads_on or (bool(path[1:]) and self.follow(f"{origin}.{alias.name}", path[1:]))
                self._add([origin, alias.name], None if leads_on else statement)

    def _origin_of(self, statement: ast.ImportFrom, module: str) -> str:
        is_package = getattr(self._source.spec_of(module), "submodule_search_locations", None) is not None
        package = module if is_package else module.rpartition(".")[0]
        return importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)

    def _in_assignment(self, statement: Any, module: str, scope: Sequence[str], path: Sequence[str]) -> None:
        places = getattr(statement, "targets", None) or [statement.target]
        bound = [name for place in places for name in _names_bound(place)]
        if not any(name == list(path[: len(name)]) for name in bound):
            return
        value = getattr(statement, "value", None)
        if self._key is not None and isinstance(value, ast.Dict):
            keys = [getattr(key, "value", None) for key in value.keys]
            if self._key not in keys:
                return
            statement = value = value.values[keys.index(self._key)]
        is_alias, before = isinstance(value, ast.Name | ast.Attribute), len(self.found.values)
        rest = path[1:] if is_alias and [path[0]] in bound else []
        for name in _names_used(value) if value else ():
            if not (scope and self.follow(module, [*scope, *name, *rest])):
                self.follow(module, [*name, *rest])
        if not is_alias:  # What went into it, as into `cache(function)`, is not what it is.
            del self.found.values[before:]
        is_unread = len(self.found.values) == before and not isinstance(value, ast.Constant | None)
        self._add(statement, statement if is_unread else None)

    def _in_compound(self, statement: Any, module: str, scope: Sequence[str], path: Sequence[str]) -> None:
        conditions = [name[-1] for name in _names_bound(statement.test)] if isinstance(statement, ast.If) else []
        for block in _BLOCKS[1:] if conditions == ["TYPE_CHECKING"] else _BLOCKS:
            before = len(self.found.code)
            self._in_block(getattr(statement, block, ()), module, scope, path)
            if len(self.found.code) > before:
                self._add([block, [value for name, value in ast.iter_fields(statement) if name not in _BLOCKS]], None)

    def _add(self, code: object, value: ast.AST | None) -> None:
        self.found.code.append(code)
        if value is not None:
            self.found.values.append(value)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _names_used(node: ast.AST) -> Iterator[list[str]]:
    if isinstance(node, ast.Name | ast.Attribute) and (names := list(_names_bound(node))):
        yield from names
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_used(child)


def _names_bound(place: ast.expr) -> Iterator[list[str]]:
    """`a`, `a[key]` and `a.b` give [a], [a] and [a, b]."""
    if isinstance(place, ast.Name):
        yield [place.id]
    elif isinstance(place, ast.Attribute):
        yield from ([*name, place.attr] for name in _names_bound(place.value))
    elif isinstance(place, ast.Subscript | ast.Starred):
        yield from _names_bound(place.value)
    elif isinstance(place, ast.Tuple | ast.List):
        for element in place.elts:
            yield from _names_bound(element)
