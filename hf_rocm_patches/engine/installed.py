"""What is installed: the patches in our entry-point group, and the releases of their libraries.

Only the standard library's importlib.metadata is used. Once anyone imports its backport, missing metadata raises where
it used to give None, so nothing here depends on either answer.
"""

import logging
import re
import sys
from collections.abc import Iterator
from importlib import metadata

from hf_rocm_patches.engine.declaration import Library, Patch
from hf_rocm_patches.engine.log import say

GROUP = "hf_rocm_patches"
_imported_releases: dict[Library, str] = {}


def load_patches() -> dict[str, Patch]:
    """Every declared patch by id, ours first. An entry point gives one Patch or several."""
    patches: dict[str, Patch] = {}
    for name, value in sorted(set(_entry_points()), key=lambda entry: (not entry[1].startswith(f"{GROUP}."), entry)):
        try:
            loaded = metadata.EntryPoint(name, value, GROUP).load()
            offered = list(loaded) if isinstance(loaded, list | tuple) else [loaded]
            for patch in offered:
                if not isinstance(patch, Patch):
                    raise TypeError(f"expected a Patch, got {type(patch).__name__}")
            for patch in offered:
                if patches.setdefault(patch.id, patch) is not patch:
                    say(logging.WARNING, f"ignoring {patch.id} from {value}: another patch has that id")
        except (Exception, SystemExit) as error:  # noqa: BLE001 - someone else's code, in the user's import
            say(logging.WARNING, f"ignoring the entry point {name} = {value}: {error!r}")
    return patches


def _entry_points() -> Iterator[tuple[str, str]]:
    # metadata.entry_points() would parse every package's file, and raise for all if one is malformed.
    for distribution in metadata.distributions():
        try:
            if f"[{GROUP}]" in (distribution.read_text("entry_points.txt") or ""):
                yield from [(entry.name, entry.value) for entry in distribution.entry_points if entry.group == GROUP]
        except (OSError, TypeError, ValueError) as error:
            say(logging.WARNING, f"ignoring a malformed entry_points.txt in {distribution.locate_file('')}: {error!r}")


def release_of(library: Library) -> str | None:
    """The installed release, or None. It is remembered from the import on: an upgrade does not change loaded code."""
    if library in _imported_releases:
        return _imported_releases[library]
    release = distribution_release(library.name)
    if module := sys.modules.get(library.package):
        # A checkout on sys.path, as Megatron is often run, has no metadata.
        release = release or vars(module).get("__version__")
        if release:
            release = _imported_releases[library] = str(release)
    return release


def distribution_release(name: str) -> str | None:
    for distribution in metadata.distributions(name=name):
        # An interrupted upgrade leaves a folder without metadata beside the real one.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        if version := re.search(r"^Version:[ \t]*(\S+)", text, re.MULTILINE):
            return version[1]
    return None
