"""Whether a patch applies, from versions and the torch build alone."""

from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from hf_rocm_patches.engine.declaration import ROCM, Patch
from hf_rocm_patches.engine.states import State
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
        return None if forced else Verdict(State.UNTESTED, f"{release} {why}")

    try:
        version = Version(Version(installed).public)
    except InvalidVersion:
        return untested("is not a version that can be compared")
    oldest = Version(library.oldest_supported or "0.dev0")
    # A pin that starts at the oldest supported release says nothing of when the bug began.
    if version < oldest and (not forced or Version(pin.since) <= oldest):
        return untested(f"is older than the oldest supported release, {oldest}")
    if version < Version(pin.since):
        return Verdict(State.NOT_NEEDED, f"{release} is older than the bug ({pin.since})")
    if pin.fixed_in and version >= Version(pin.fixed_in):
        return Verdict(State.RETIRED, f"fixed upstream in {library.name} {pin.fixed_in}")
    if pin.tested_through:
        last = Version(pin.tested_through)
        if (version.major, version.minor) > (last.major, last.minor):
            return untested(f"is newer than the last tested series, {last.major}.{last.minor}")
    return None
