"""Recording what a patch in another package needs for the rule `Carry.SAME_SOURCE`."""

from packaging.version import Version

from hf_rocm_patches.engine import Patch
from hf_rocm_patches.engine.carrying.definitions import Source
from hf_rocm_patches.engine.carrying.fingerprints import write_fingerprints
from hf_rocm_patches.engine.installed import release_of
from hf_rocm_patches.hardware.modules import locate


def record_fingerprints(patch: Patch) -> None:
    """Write the file that `patch.fingerprints` names, from the installed library, which must be its last tested one."""
    library, tested, installed = patch.subject, patch.releases.tested_through, release_of(patch.subject)
    if not tested or not installed or Version(Version(installed).public) != Version(tested):
        raise ValueError(f"{patch.id} is tested through {library.name} {tested}, but the installed one is {installed}")
    write_fingerprints(patch, {tested: Source(library.package, locate(library.package))})
