"""Other releases of the libraries, as cached folders for PYTHONPATH beside the one installed torch.

`python -m tools.overlays accelerate==1.9.0` prints the PYTHONPATH for that release and what it needs.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from hf_rocm_patches.hardware.packages import installed_release
from tools.recipes import recipe_of

CACHE = Path(
    os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hf_rocm_patches", sys.implementation.cache_tag
)
# Installed only when asked for by name: they are large, or tied to another build of torch.
_NEVER_IMPLIED = re.compile(r"torch|torchvision|torchaudio|triton|xformers|(nvidia|cuda)-.*")


class InstallError(Exception):
    pass


class NotForThisPython(InstallError):
    pass


@functools.cache
def python_path(*requirements: str) -> tuple[Path, ...]:
    """Folders that provide `requirements` and what those need. The first requirement for a library wins."""
    chosen: set[str] = set()
    folders = []
    asked, implied = [Requirement(text) for text in requirements], list[Requirement]()
    while asked or implied:
        requirement = (asked or implied).pop(0)
        name = canonicalize_name(requirement.name)
        if name in chosen:
            continue
        installed = installed_release(name)
        if installed and requirement.specifier.contains(installed, prereleases=True):
            if str(requirement) in map(str, map(Requirement, requirements)):
                chosen.add(name)
            continue
        chosen.add(name)
        folder = _install(f"{name}{requirement.specifier}", python="3.12" if recipe_of(name).alone else None)
        folders.append(folder)
        [distribution] = metadata.distributions(name=name, path=[str(folder)])
        asked += map(Requirement, recipe_of(name).companions_of(Version(distribution.version)))
        implied += [] if recipe_of(name).alone else _requirements_of(distribution, unused=recipe_of(name).unused)
    return tuple(folders)


def environment_with(*requirements: str) -> dict[str, str]:
    """This process's environment, with the overlays first on PYTHONPATH and this Python's scripts first on PATH."""
    entries = [*map(str, python_path(*requirements)), os.environ.get("PYTHONPATH", "")]
    return {
        **os.environ,
        "PYTHONDONTWRITEBYTECODE": "",  # Overlays come without bytecode, and would be compiled in every run.
        "PYTHONPATH": os.pathsep.join(filter(None, entries)),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
    }


def files_of(library: str, release: Version) -> Path:
    """A folder with that release's files, for reading. It need not run on this Python."""
    if installed_release(library) == str(release):
        return Path(str(metadata.distribution(library).locate_file("")))
    requirement = f"{canonicalize_name(library)}=={release}"
    try:
        return _install(requirement)
    except NotForThisPython:
        return _install(requirement, python="3.12")


def _requirements_of(distribution: metadata.Distribution, unused: Sequence[str]) -> list[Requirement]:
    return [
        requirement
        for requirement in map(Requirement, distribution.requires or ())
        if (requirement.marker is None or requirement.marker.evaluate({"extra": ""}))
        and not _NEVER_IMPLIED.fullmatch(canonicalize_name(requirement.name))
        and canonicalize_name(requirement.name) not in unused
    ]


def _install(requirement: str, python: str | None = None) -> Path:
    """`python` is the version to install for, if not this one."""
    # No character that PYTHONPATH, a shell or a file system would treat specially.
    name = requirement.replace("==", "-").translate(str.maketrans({"<": "_lt", ">": "_gt", "!": "_not", "*": "x"}))
    folder = CACHE / (f"{name}-for-{python}" if python else name)
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            staged = Path(scratch, "overlay")
            command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
            command += [] if recipe_of(Requirement(requirement).name).whole else ["--no-deps"]
            command += ["--target", str(staged), *(["--python-version", python] if python else []), requirement]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                why = " ".join(result.stderr.split())
                kind = NotForThisPython if re.search("not satisfy Python|matching Python", why) else InstallError
                raise kind(f"could not install {requirement}: {why}")
            try:
                staged.rename(folder)  # All at once, so that an interrupted install is never taken for a whole one.
            except OSError:
                if not folder.exists():  # Else another process was quicker.
                    raise
    return folder


if __name__ == "__main__":
    print(os.pathsep.join(map(str, python_path(*sys.argv[1:]))))
