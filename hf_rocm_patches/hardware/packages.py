"""Reading installed packages' metadata and files, without importing them."""

import contextlib
import glob
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from hf_rocm_patches.hardware.build import torch_build
from hf_rocm_patches.hardware.modules import locate
from hf_rocm_patches.hardware.sysroot import read_bytes, rooted

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_SYSTEM_LIBRARY_FOLDERS = ("usr/lib", "usr/lib64", "usr/lib/*-linux-gnu", "usr/local/lib", "opt/rocm*/lib")
_VERSION_LINE = re.compile(r"^Version:[ \t]*(\S+)", re.MULTILINE)


def package_folder(name: str) -> Path | None:
    spec = locate(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def library_folders() -> list[str]:
    """Where torch's wheel keeps its libraries, and AMD's wheels of ROCm beside it, which use `bin` on Windows."""
    if (torch := package_folder("torch")) is None:
        return []
    sdk = (package / name for package in sorted(torch.parent.glob("_rocm_sdk_*")) for name in ("lib", "bin"))
    return [str(folder) for folder in (torch / "lib", *sdk) if folder.is_dir()]


def hip_major() -> int | None:
    """It numbers HIP's library, and stayed 7 in ROCm 10."""
    build = torch_build()
    major = ((build and build.hip) or "").partition(".")[0]
    return int(major) if major.isdecimal() else None


def installed_release(name: str) -> str | None:
    version = _VERSION_LINE.search(_metadata_of(name))
    return version[1] if version else None


def requirements_of(name: str) -> dict[str, "Requirement"]:
    """What an installed distribution asks for, by canonical name, with any extra and on any platform."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    found = {}
    for line in re.findall(r"^Requires-Dist:(.*)", _metadata_of(name), re.MULTILINE):
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line.strip())
            found[str(canonicalize_name(requirement.name))] = requirement
    return found


def requires_any(name: str, pattern: str) -> bool:
    """Whether it asks for a name that starts so. Unlike `requirements_of`, this loads no parser into a job."""
    return bool(re.search(rf"^Requires-Dist:\s*{pattern}", _metadata_of(name), re.MULTILINE | re.IGNORECASE))


def as_version(release: str | None) -> Version | None:
    try:
        return Version(release or "")
    except ValueError:
        return None


def strings_in(path: str | Path, pattern: bytes, end: int = 1 << 27) -> list[str]:
    """The matches in the start of a file, which may be a large library. None of them where it cannot be read."""
    try:
        return [os.fsdecode(match) for match in re.findall(pattern, read_bytes(path, end))]
    except OSError:
        return []


def find_library(pattern: str) -> str | None:
    """The first shared library with such a name, as a glob, in the places that the loader or ROCm may look in."""
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)), *library_folders()]
    patterns = [*map(glob.escape, folders), *(glob.escape(rooted("")) + name for name in _SYSTEM_LIBRARY_FOLDERS)]
    cached = strings_in(rooted("etc/ld.so.cache"), rb"(?<=\0)/([^\0]+)/[^/\0]+(?=\0)")
    patterns += [glob.escape(rooted(folder)) for folder in dict.fromkeys(cached)]
    return next((path for folder in patterns for path in sorted(glob.glob(os.path.join(folder, pattern)))), None)


def _metadata_of(name: str) -> str:
    from importlib import metadata

    for distribution in metadata.distributions(name=name):
        try:
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
        except UnicodeDecodeError as error:  # Such as an author's name in Latin-1.
            text = error.object.decode(errors="replace")
        # An interrupted upgrade leaves a folder with no metadata, or with part of it, beside the real one.
        if text and _VERSION_LINE.search(text):
            return text
    return ""
