"""Trying the carry rules on history: what they would have done on each minor release, and whether that was right."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from packaging.version import Version

from hf_rocm_patches.engine import Carry, Patch, Releases
from hf_rocm_patches.engine.carrying.fingerprints import fingerprints_in
from hf_rocm_patches.engine.carrying.rules import why_not_carried
from hf_rocm_patches.verification.runner import run_reproducer
from tools.matrix.declarations import folder_of, source_of, write_pin
from tools.matrix.records import ReplayStep
from tools.matrix.trials import TIME_LIMIT, environment_for
from tools.overlays import InstallError


def steps_in(pin: Releases, published: Sequence[Version]) -> list[tuple[Version, Version]]:
    """From the last release of each minor series to that of the next, and onto the release with upstream's fix."""
    fixed = Version(pin.fixed_in) if pin.fixed_in else None
    inside = [
        release
        for release in published
        if Version(pin.since) <= release and (release < fixed if fixed else release <= Version(str(pin.tested_through)))
    ]
    last_of_each = list({release.release[:2]: release for release in inside}.values())
    steps = list(itertools.pairwise(last_of_each))
    if fixed and (earlier := [release for release in last_of_each if release.release[:2] < fixed.release[:2]]):
        steps.append((earlier[-1], fixed))
    return steps


def decision(patch: Patch, tested: Version, newer: Version) -> str | None:
    """Why the patch would have stood down on `newer` with a pin that ended at `tested`, or None."""
    if patch.carry is Carry.NEVER:  # Without fetching either.
        return "the patch is never carried"
    recorded = fingerprints_in(source_of(patch.subject, tested), patch)
    return why_not_carried(patch, tested, recorded, newer, source_of(patch.subject, newer))


def replay(patch: Patch, tested: Version, newer: Version) -> ReplayStep:
    brought_the_fix = str(newer) == patch.releases.fixed_in
    why_not = decision(patch, tested, newer)
    outcome = None if why_not else _outcome(patch, newer, brought_the_fix)
    return ReplayStep(patch.subject.name, patch.id, str(tested), str(newer), brought_the_fix, why_not, outcome)


def _outcome(patch: Patch, release: Version, brought_the_fix: bool) -> str:
    try:
        environment = environment_for(patch, release)
    except InstallError:
        return "could not run"
    with _pinned_through(patch, release, environment) if brought_the_fix else nullcontext(environment) as pinned:
        patched = run_reproducer(patch, patched=True, time_limit=TIME_LIMIT, environment=pinned)
    if patched.outcome == "pass":
        return "passes"
    print(f"    {patched.detail}")
    if patched.outcome == "skip":
        return "could not run"
    unpatched = run_reproducer(patch, patched=False, time_limit=TIME_LIMIT, environment=environment)
    return "could not run" if unpatched.outcome in ("skip", "error") and patched.outcome != "fail" else "fails"


@contextmanager
def _pinned_through(patch: Patch, release: Version, environment: dict[str, str]) -> Iterator[dict[str, str]]:
    """An environment with a copy of this package in which the patch has not retired, since nothing forces that."""
    package = folder_of(patch).parents[2]
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(package, Path(scratch, package.name))
        write_pin(copy / folder_of(patch).relative_to(package), Releases(patch.releases.since, None, str(release)))
        yield environment | {"PYTHONPATH": os.pathsep.join([scratch, environment["PYTHONPATH"]])}
