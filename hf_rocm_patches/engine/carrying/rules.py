"""Whether a patch stays on for a release that is newer than the last tested one. It only reads source files."""

import functools

from packaging.version import Version

from hf_rocm_patches.engine.carrying.definitions import Definition, Source
from hf_rocm_patches.engine.carrying.fingerprints import Fingerprints, read_fingerprints
from hf_rocm_patches.engine.carrying.signatures import accepts_every_call
from hf_rocm_patches.engine.declaration import Carry, Fix, Patch
from hf_rocm_patches.engine.targets import Modules, Target
from hf_rocm_patches.hardware.modules import locate


@functools.cache
def why_not_carried_here(patch: Patch, installed: Version) -> str | None:
    """Decided once for all of the patch's targets, so that it is never half on."""
    tested = Version(str(patch.releases.tested_through))
    try:
        recorded = read_fingerprints(patch) if patch.carry is Carry.SAME_SOURCE else Fingerprints({}, {})
        return why_not_carried(patch, tested, recorded, installed, _installed_source(patch.subject.package, installed))
    except Exception as error:  # noqa: BLE001 - any doubt means untested
        return f"its source cannot be compared ({error})"


@functools.cache
def _installed_source(package: str, _release: Version) -> Source:
    return Source(package, locate(package))


def why_not_carried(patch: Patch, tested: Version, recorded: Fingerprints, new: Version, source: Source) -> str | None:
    """`recorded` is of the release `tested`, and `source` of the release `new`."""
    if patch.carry in (None, Carry.NEVER):
        return "the patch is never carried"
    if (new.epoch, new.major) != (tested.epoch, tested.major):
        return "is a new major release"
    for target in patch.ground:
        if str(target) in recorded.text and recorded.text[str(target)] == source.text_fingerprint(target):
            continue
        definition, fix = source.definition_of(target), patch.fixes.get(target)
        if definition is None and fix and not target.optional:
            return f"has no {target}"
        if patch.carry is Carry.SAME_SOURCE:
            if (definition and definition.fingerprint) != recorded.code[str(target)]:
                return f"{target} has changed"
        elif definition is None:
            if not target.optional:
                return f"has no {target}"
        elif fix and not _fits(fix, target, definition):
            return f"{target} has a signature that the fix does not take"
    return None


def _fits(fix: Fix, target: Target, definition: Definition) -> bool:
    return isinstance(target, Modules) or accepts_every_call(fix, definition.values, is_member="." in target.name)
