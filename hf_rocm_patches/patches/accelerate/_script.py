"""What the launcher can tell of a job before it runs: the text of its script, and of the modules beside that."""

import ast
import linecache
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def file_that_matches(pattern: str, options: Any) -> Path | None:
    """The launched script, or a module that it imports from its own folder. For `-m`, that is the working folder."""
    script = str(getattr(options, "training_script", ""))
    if getattr(options, "module", False):
        folder = Path.cwd()
        files = list(_files_of(f"{script}.__main__", folder))
    else:
        folder = Path(os.path.realpath(script)).parent
        files = [Path(os.path.realpath(script))] if os.path.isfile(script) else []  # A pipe can be read only once.
    for file in files:  # It grows.
        text = "".join(linecache.getlines(str(file)))
        if re.search(pattern, text):
            return file
        files += sorted(set(_imported_by(file, text, folder)) - set(files))
    return None


def _imported_by(file: Path, text: str, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # Such as a shell script under --no_python.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            start = Path(*file.parts[:-level]) if level else folder
            for alias in node.names:
                yield from _files_of(f"{package}.{alias.name}", start)


def _files_of(module: str, path: Path) -> Iterator[Path]:
    """Its own, and those of the packages above it."""
    for name in filter(str.isidentifier, module.split(".")):
        path /= name
        yield from filter(os.path.isfile, (path.with_suffix(".py"), path / "__init__.py"))
