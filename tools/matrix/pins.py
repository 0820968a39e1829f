"""What trials say about a pin: whether it holds, and where it goes when there is a newer release."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from packaging.version import Version

from hf_rocm_patches.engine import Releases
from tools.matrix.trials import Finding, Trial

Try = Callable[[Version], Trial]


class PinError(Exception):
    """The trials do not support any pin."""


class Point(NamedTuple):
    release: Version
    role: str
    expected: Finding


def releases_in(pin: Releases, published: Sequence[Version]) -> list[Version]:
    from_since = [release for release in published if Version(pin.since) <= release]
    if pin.fixed_in:
        return [release for release in from_since if release < Version(pin.fixed_in)]
    return [release for release in from_since if release.release[:2] <= Version(str(pin.tested_through)).release[:2]]


def points_to_check(pin: Releases, published: Sequence[Version], *, every_release: bool = False) -> list[Point]:
    since, inside = Version(pin.since), releases_in(pin, published)
    roles = {since: "since"}
    if pin.fixed_in:
        roles.setdefault(max(inside, default=since), "last with the bug")
    else:
        tested = Version(pin.tested_through or pin.since)
        roles.setdefault(tested, "tested_through")
        roles.setdefault(max([tested, *inside]), "last of that series")
    if every_release:
        roles = dict.fromkeys(inside, "inside") | roles
    points = [Point(release, roles[release], Finding.MENDED) for release in sorted(roles)]
    at_the_fix = Finding.READ_IN_SOURCE if pin.fix_read_in_source else Finding.NO_BUG
    return points + ([Point(Version(pin.fixed_in), "fixed_in", at_the_fix)] if pin.fixed_in else [])


def disproves(point: Point, trial: Trial) -> bool:
    if trial.finding is Finding.HARMLESS:
        return point.role == "since"
    return trial.finding not in (point.expected, Finding.COULD_NOT_RUN)


def advanced(pin: Releases, newer: Version, published: Sequence[Version], run: Try) -> Releases:
    """The pin that trials support, given a release newer than its `tested_through`."""
    trial = run(newer)
    if trial.finding in (Finding.MENDED, Finding.HARMLESS):
        return Releases(since=pin.since, tested_through=str(newer))
    if trial.finding is not Finding.NO_BUG:
        raise PinError(str(trial))
    tested = Version(pin.tested_through or pin.since)
    candidates = [tested, *(release for release in published if tested < release < newer), newer]
    last_with_bug, fixed = _bisect(candidates, run)
    # The pin will reach up to the fix. And a reproducer that has stopped showing the bug must not pass for one.
    if (trial := run(last_with_bug)).finding is not Finding.MENDED:
        raise PinError(f"the bug is gone in {fixed}, but the release before does not bear that out. {trial}")
    return Releases(since=pin.since, fixed_in=str(fixed))


def _bisect(releases: list[Version], run: Try) -> tuple[Version, Version]:
    """Neighbours of which only the second is free of the bug. The first of `releases` has it, the last does not."""
    unrunnable = []
    while len(releases) > 2:
        middle = len(releases) // 2
        trial = run(releases[middle])
        if trial.finding is Finding.COULD_NOT_RUN:
            unrunnable.append(trial)
            releases = releases[:middle] + releases[middle + 1 :]
        else:
            releases = releases[: middle + 1] if trial.finding is Finding.NO_BUG else releases[middle:]
    before, after = releases
    if between := [str(trial) for trial in unrunnable if before < trial.release < after]:
        raise PinError("\n".join([f"the fix came after {before} and by {after}, but not all between ran.", *between]))
    return before, after
