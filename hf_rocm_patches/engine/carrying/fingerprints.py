"""A patch's file of fingerprints: what the code that it stands on was, in the releases that it was made for."""

import json
import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from hf_rocm_patches.engine.carrying.definitions import Source
from hf_rocm_patches.engine.declaration import Carry, Patch
from hf_rocm_patches.engine.targets import Modules


class Fingerprints(NamedTuple):
    """Of one release, by target."""

    code: Mapping[str, str | None]
    """None where the release has no such name."""
    text: Mapping[str, str]
    """A shortcut, for the targets that have one: the same text is the same code."""


def fingerprints_in(source: Source, patch: Patch) -> Fingerprints:
    code = {str(target): source.fingerprint(target) for target in patch.ground}
    plain = [
        target
        for target in (patch.ground if patch.carry is Carry.SAME_SOURCE else ())
        if code[str(target)] and not isinstance(target, Modules) and source.is_self_contained(target)
    ]
    return Fingerprints(code, {str(target): source.text_fingerprint(target) for target in plain})


def read_fingerprints(patch: Patch) -> Fingerprints:
    """Those of the last tested release."""
    record, tested = _read(patch), str(patch.releases.tested_through)
    if Version(record.get("release", "0")) != Version(tested) or set(record["code"]) != set(map(str, patch.ground)):
        raise LookupError(f"no fingerprints of {tested} are recorded")
    return Fingerprints(record["code"], record["text"])


def read_published(patch: Patch) -> Mapping[str, list[str | None]]:
    """By target, every fingerprint that it has in the pinned releases. For a patch that `bypasses`."""
    published = _read(patch).get("published", {})
    if set(published) != set(map(str, patch.ground)):
        raise LookupError("no fingerprints of the pinned releases are recorded")
    return published


def write_fingerprints(patch: Patch, sources: Mapping[str, Source]) -> None:
    """`sources` are by release: the last tested one, and the other pinned ones where the patch `bypasses`."""
    if patch.fingerprints is None:
        raise ValueError(f"{patch.id} names no file in `fingerprints`")
    record: dict[str, object] = {}
    if patch.carry is Carry.SAME_SOURCE and (tested := patch.releases.tested_through):
        found = fingerprints_in(sources[tested], patch)
        if missing := [str(target) for target in patch.ground if not target.optional and not found.code[str(target)]]:
            raise LookupError(f"{patch.id}: {patch.subject.name} {tested} defines no {', '.join(missing)}")
        record = {"release": tested, **found._asdict()}
    if patch.bypasses:
        record["published"] = {
            str(target): list(dict.fromkeys(source.fingerprint(target) for source in sources.values()))
            for target in patch.ground
        }
    Path(patch.fingerprints).write_text(json.dumps(record, indent=2) + "\n")


def _read(patch: Patch) -> dict[str, Any]:
    path = os.fspath(patch.fingerprints or "")
    archive: Any = pkgutil.get_importer(os.path.dirname(path))
    try:
        return json.loads(archive.get_data(path) if hasattr(archive, "archive") else Path(path).read_bytes())
    except OSError:
        return {}
