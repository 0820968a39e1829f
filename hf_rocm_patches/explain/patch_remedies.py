"""Whether a patch would mend a job that failed, and how to get it into the job."""

from collections.abc import Collection

from packaging.version import Version

from hf_rocm_patches.engine import Patch, State
from hf_rocm_patches.engine.ids import DISABLE, ENABLE, is_listed, with_added
from hf_rocm_patches.engine.installed import packaged_release
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware.packages import as_version
from hf_rocm_patches.problems import Remedy


def may_cover(patch: Patch, releases: Collection[Version]) -> bool:
    """False where each of these releases is older than the pin, or has upstream's fix."""
    since, fixed = Version(patch.releases.since), as_version(patch.releases.fixed_in)
    versions = [Version(release.base_version) for release in releases]
    return not versions or any(since <= it and not (fixed and it >= fixed) for it in versions)


def may_cover_installed(patch: Patch) -> bool:
    installed = as_version(packaged_release(patch.subject))
    return may_cover(patch, [installed] if installed else [])


def would_help(patch: Patch) -> bool:
    """Whether the patch can be had in this Python, and is not in effect in this process."""
    state = registry().status_of(patch).state
    return state in (State.READY, State.DISABLED, State.UNTESTED, State.OVERRIDDEN) and may_cover_installed(patch)


def remedy_with(patch: Patch) -> Remedy:
    status = registry().status_of(patch)
    state = status.state
    if is_listed(patch.id, DISABLE):
        return Remedy(f"Take {patch.id} out of {DISABLE}, and run the job again.")
    if state is State.UNTESTED and may_cover_installed(patch):
        return Remedy(
            f"If this passes, run the job with {ENABLE}={patch.id}", command=f"hf-rocm-patches verify {patch.id}"
        )
    if state is State.DISABLED and patch.opt_in and not is_listed(patch.id, ENABLE):
        return Remedy("Run the job again with this.", {ENABLE: with_added(ENABLE, patch.id)})
    if state is State.DISABLED and registry().why_not_automatic:
        cause = f"Automatic activation is off: {registry().why_not_automatic}."
        return Remedy(f"{cause} Leave HF_ROCM_PATCHES unset, and start the job as `hf-rocm-patches run -- COMMAND`.")
    if state is State.DISABLED:
        return Remedy(f"The job called revert(). Leave {patch.id} on.")
    if state is State.OVERRIDDEN:
        return Remedy(f"Another package has replaced the code that {patch.id} mends: {status.reason}.")
    if state is State.READY:
        return Remedy(
            "Run the job again with this Python. If it fails again, run `hf-rocm-patches status` inside the job."
        )
    return Remedy(
        f"The patch is only for {patch.subject.name} {patch.releases}, and does not apply to this Python. "
        "If the job ran with another that has such a release, install hf_rocm_patches there."
    )
