"""Whether a patch applies, from versions, the torch build and, on a newer release, the library's source."""

from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from hf_rocm_patches.engine.declaration import ROCM, Carry, Patch
from hf_rocm_patches.engine.status import State
from hf_rocm_patches.hardware import is_rocm_available


class Verdict(NamedTuple):
    state: State
    reason: str


def obstacle(patch: Patch, installed: str | None, *, forced: bool) -> Verdict | None:
    """Why the patch must leave its targets alone, or None. `forced` overcomes `untested`, and nothing else."""
    if installed is None:
        return Verdict(State.ABSENT, f"{patch.subject.name} is not installed")
    if patch.needs is ROCM and not is_rocm_available():
        return Verdict(State.NOT_NEEDED, "needs a ROCm build of torch")
    return pin_obstacle(patch, installed, forced=forced)


def pin_obstacle(patch: Patch, installed: str, *, forced: bool = False) -> Verdict | None:
    library, pin = patch.subject, patch.releases
    release = f"{library.name} {installed}"

    def untested(why: str) -> Verdict | None:
        return None if forced and (patch.fixes or patch.on_import) else Verdict(State.UNTESTED, f"{release} {why}")

    if (version := _comparable(installed)) is None:
        return untested("is not a version that can be compared")
    oldest = Version(library.oldest_supported or "0.dev0")
    # A pin that starts at the oldest supported release says nothing of when the bug began.
    if version < oldest and (not forced or Version(pin.since) <= oldest):
        return untested(f"is older than the oldest supported release, {oldest}")
    if version < Version(pin.since):
        return Verdict(State.NOT_NEEDED, f"{release} is older than the bug ({pin.since})")
    if pin.fixed_in and version >= Version(pin.fixed_in):
        return Verdict(State.RETIRED, f"fixed upstream in {library.name} {pin.fixed_in}")
    if last := _series_passed(patch, version):
        newer = f"is newer than the last tested series, {last.major}.{last.minor}"
        if patch.carry in (None, Carry.NEVER):
            return untested(newer)
        from hf_rocm_patches.engine.carrying.rules import why_not_carried_here

        if why_not := why_not_carried_here(patch, version):
            return untested(f"{newer}, and {why_not}")
    return None


def is_carried(patch: Patch, installed: str) -> bool:
    """Whether the patch's carry rule keeps it on for a release beyond its pin."""
    version = _comparable(installed)
    return bool(version and _series_passed(patch, version)) and pin_obstacle(patch, installed) is None


def _comparable(installed: str) -> Version | None:
    try:
        return Version(Version(installed).public)
    except InvalidVersion:
        return None


def _series_passed(patch: Patch, version: Version) -> Version | None:
    """The last tested release, if `version` is of a later series."""
    last = Version(patch.releases.tested_through) if patch.releases.tested_through else None
    return last if last and (version.major, version.minor) > (last.major, last.minor) else None
