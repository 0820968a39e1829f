"""The installed releases of libraries.

Only the standard library's importlib.metadata is used. Once anyone imports its backport, missing metadata raises where
it used to give None, so nothing here depends on either answer.
"""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from hf_rocm_patches.engine.declaration import Library
from hf_rocm_patches.hardware.modules import locate, namespace_of, spec_of
from hf_rocm_patches.hardware.packages import installed_release

_imported_releases: dict[Library, tuple[object, str]] = {}


def release_of(library: Library) -> str | None:
    """The installed release, or None. It is remembered for each import: an upgrade does not change loaded code."""
    if (spec := spec_of(library.package)) is None:
        return packaged_release(library)
    if (known := _imported_releases.get(library)) and known[0] is spec:
        return known[1]
    # A checkout on sys.path, as Megatron is often run, has no metadata.
    if release := packaged_release(library) or namespace_of(library.package).get("__version__"):
        _imported_releases[library] = (spec, str(release))
        return str(release)
    return None


def packaged_release(library: Library) -> str | None:
    """From the metadata alone."""
    return next(filter(None, map(installed_release, (*library.other_names, library.name))), None)


def is_namesake(library: Library, known_modules: Iterable[str]) -> bool:
    """Whether what was imported under the library's name is something else, such as a project's own `peft.py`."""
    spec, submodules = spec_of(library.package), [name for name in known_modules if name != library.package]
    if not (spec and spec.origin and submodules) or any(map(locate, submodules)):
        return False
    folders = (Path(str(found.locate_file(""))) for found in metadata.distributions(name=library.name))
    return not any(Path(spec.origin).is_relative_to(folder / library.package.partition(".")[0]) for folder in folders)
