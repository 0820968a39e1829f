"""What the matrix writes into a patch's folder: its pin, and its fingerprints."""

import functools
import re
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.version import Version

from hf_rocm_patches.engine import Carry, Library, Patch, Releases
from hf_rocm_patches.engine.carrying.definitions import Source
from hf_rocm_patches.engine.carrying.fingerprints import write_fingerprints
from hf_rocm_patches.hardware.modules import below
from tools.matrix.pins import PinError, releases_in
from tools.matrix.trials import published_releases
from tools.overlays import files_of


def folder_of(patch: Patch) -> Path:
    return Path(str(patch.fingerprints)).parent


@functools.cache
def source_of(library: Library, release: Version) -> Source:
    top, *children = library.package.split(".")
    spec = PathFinder.find_spec(top, [str(files_of(library.name, release))])
    return Source(library.package, functools.reduce(below, children, spec))


def write_pin(folder: Path, pin: Releases) -> None:
    path = folder / "__init__.py"
    end = f'fixed_in="{pin.fixed_in}"' if pin.fixed_in else f'tested_through="{pin.tested_through}"'
    source, count = re.subn(r"\bReleases\([^()]*\)", f'Releases(since="{pin.since}", {end})', path.read_text("utf-8"))
    if count != 1:
        raise PinError(f"{path} should spell out one Releases(...), and has {count}")
    path.write_text(source, "utf-8")


def needs_fingerprints(patch: Patch) -> bool:
    return patch.carry is Carry.SAME_SOURCE and patch.releases.tested_through is not None


def record_fingerprints(patch: Patch) -> None:
    releases = {Version(str(patch.releases.tested_through))} if needs_fingerprints(patch) else set()
    if patch.bypasses:
        releases.update(releases_in(patch.releases, published_releases(patch.subject.name)))
    if not releases:
        Path(str(patch.fingerprints)).unlink(missing_ok=True)
        return
    try:
        write_fingerprints(patch, {str(release): source_of(patch.subject, release) for release in sorted(releases)})
    except LookupError as error:
        raise PinError(str(error)) from error
