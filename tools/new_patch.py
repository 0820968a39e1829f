"""Make a new patch's folder, page and test, ready to fill in."""

import argparse
import keyword
import re
import subprocess
import sys
from pathlib import Path

from packaging.version import Version

from hf_rocm_patches.doctor import ALL_PROBLEMS
from hf_rocm_patches.engine import Library, Target, ids
from hf_rocm_patches.engine.declaration import ID_PATTERN
from hf_rocm_patches.engine.folders import folder_name
from hf_rocm_patches.hardware.packages import installed_release
from hf_rocm_patches.patches.builtin import PATCHES
from tools.matrix.declarations import source_of
from tools.matrix.trials import published_releases
from tools.overlays import InstallError
from tools.pages import ROOT

_LIBRARY = """\
from hf_rocm_patches.engine import Library

{constant} = Library("{library.name}", package="{library.package}")
"""

_DECLARATION = '''\
"""TODO: the bug, in one sentence."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.patches.{library_folder} import {constant}


def fix(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # TODO: mend the calls that meet the bug, and pass every other on as it came.
    return original(*args, **kwargs)


PATCH = Patch(
    id="{id}",
    summary="TODO: what it does, as a command",
    library={constant},
    releases=Releases(since="{release}", tested_through="{release}"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    symptom="TODO: what the user sees.",
    cause="TODO: why it happens.",
    wraps={{
        "{target}": fix,
    }},
    relies_on=(),
)
'''

_REPRODUCER = '''\
from hf_rocm_patches.testing import TORCH, Reproducer, ensure_rocm_build


def run() -> str:
    """Raises BugReproduced for the bug alone, and otherwise says in one line what it found to be right."""
    ensure_rocm_build()
    raise NotImplementedError("TODO: import the real library here, and drive it to the bug")


REPRODUCER = Reproducer(run, preload=TORCH)
'''

_TEST = """\
import hf_rocm_patches
from tests.support.interpreters import interpreter


def call_that_does_not_meet_the_bug():
    raise NotImplementedError("TODO: call {target.name}, and return plain data")


def test_a_call_that_does_not_meet_the_bug_is_as_on_stock(rocm_torch):
    def patched_and_stock():
        patched = call_that_does_not_meet_the_bug()
        hf_rocm_patches.revert("{id}")
        return patched, call_that_does_not_meet_the_bug()

    python = interpreter("{library.name}=={release}", preload=("{target.module}",), path=[rocm_torch])
    patched, stock = python.call(patched_and_stock)
    assert patched == stock
"""

_PAGE = """\
## Fix

TODO: what changes for the user, and what stays as it was.

## Evidence

TODO: what the reproducer sees, and what was not proved.

## Retirement

TODO: the change upstream that would make this patch unnecessary.
"""


def free_id(typed: str) -> str:
    patch_id = ids.as_written(typed)
    if not re.fullmatch(ID_PATTERN, patch_id) or patch_id[0].isdigit() or keyword.iskeyword(patch_id):
        raise ValueError(f"an id is words of a-z and 0-9, joined by '-', that can name a Python module; not {typed!r}")
    if patch_id in (*PATCHES.libraries_by_id, *ids.RESERVED, *ALL_PROBLEMS, "readme"):
        raise ValueError(f"the id {patch_id} is taken")
    return patch_id


def library_of(target: Target, name: str | None) -> Library:
    for library in (patch.subject for patch in PATCHES):
        if f"{target.module}.".startswith(f"{library.package}."):
            return library
    package = target.module.partition(".")[0]
    return Library(name or package.replace("_", "-"), package)


def new_files(patch_id: str, target: Target, library: Library) -> dict[Path, str]:
    library_folder, folder = folder_name(library.package), folder_name(patch_id)
    home = ROOT / "hf_rocm_patches" / "patches" / library_folder
    templates = {
        home / folder / "__init__.py": _DECLARATION,
        home / folder / "reproducer.py": _REPRODUCER,
        ROOT / "tests" / "patches" / library_folder / f"test_{folder}.py": _TEST,
        ROOT / "patches" / f"{patch_id}.md": _PAGE,
    }
    if taken := [str(path.relative_to(ROOT)) for path in templates if path.exists()]:
        raise ValueError(f"the id {patch_id} is taken by {', '.join(taken)}")
    if (home / "__init__.py").exists():
        [constant] = re.findall(r"^(\w+) = Library\(", (home / "__init__.py").read_text("utf-8"), re.MULTILINE)
    else:
        constant = library_folder.upper()
        templates[home / "__init__.py"] = _LIBRARY
    release = installed_release(library.name) or str(published_releases(library.name)[-1])
    if source_of(library, Version(release)).definition_of(target) is None:
        raise ValueError(f"the source of {library.name} {release} defines no {target}")
    names = {"id": patch_id, "library_folder": library_folder, "constant": constant, "release": release.split("+")[0]}
    return {path: text.format(target=target, library=library, **names) for path, text in templates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.new_patch", description=__doc__)
    parser.add_argument("id", metavar="ID", help="such as fp8-capability; it can never change")
    parser.add_argument("target", metavar="TARGET", help="the first function to wrap, as package.module:name")
    parser.add_argument("--library", help="for a library without patches yet: its name for pip, if not its package's")
    options = parser.parse_args()
    try:
        patch_id, target = free_id(options.id), Target(options.target.strip())
        files = new_files(patch_id, target, library_of(target, options.library))
    except (ValueError, LookupError, InstallError) as error:
        parser.error(str(error))
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    subprocess.run([sys.executable, "-m", "tools.pages", "README", patch_id], cwd=ROOT, check=True)
    print("Fill in each TODO in:", *(path.relative_to(ROOT) for path in files), sep="\n  ")
    print("Then go on with docs/writing-a-patch.md, under 'In this package'.")


if __name__ == "__main__":
    main()
