"""MIOpen keeps files under the home and the temporary folder, and fails at the first convolution where it may not."""

import os
import sys
from pathlib import Path

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, inform, warn, warn_here
from hf_rocm_patches.hardware.launch import is_spawned_worker
from hf_rocm_patches.hardware.miopen import obstacles, temporary_folder
from hf_rocm_patches.hardware.storage import can_write
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._miopen_folders import move_folders, unset_variables

_TMP = Path("/tmp")


def move_unusable_folders() -> None:
    if _lacks_temporary_folder():  # First, since MIOpen may keep its databases there too.
        _move_temporary_folder()
    if (blocked := obstacles(unset_variables())) and (settings := move_folders(PATCH.id, blocked)):
        _say(list(blocked.values()), settings, "To keep its kernels for later jobs, name lasting folders")


def _move_temporary_folder() -> None:
    if settings := move_folders(PATCH.id, ["TMPDIR"]):
        _put_last_for_python(os.environ["TMPDIR"])
        _say([_TMP], settings, "If that is too small for ROCm's compiler, name a larger folder")


def _put_last_for_python(folder: str) -> None:
    """So that Python's own files go where they would have. Settling its choice now would defeat a later TMPDIR."""
    import tempfile

    candidates = vars(tempfile)["_candidate_tempdir_list"]
    vars(tempfile)["_candidate_tempdir_list"] = lambda: sorted(candidates(), key=lambda name: name == folder)


def _say(paths: list[Path], settings: str, advice: str) -> None:
    if is_spawned_worker():  # Such as a DataLoader's worker, whose parent has warned.
        say = inform
    else:  # What another user left in the temporary folder may be on this node alone.
        say = warn_here if any(temporary_folder() in path.parents for path in paths) else warn
    say(PATCH.id, f"MIOpen cannot write to {' and '.join(map(str, paths))}, so now {settings}. {advice}")


def _lacks_temporary_folder() -> bool:
    is_default = sys.platform == "linux" and not os.environ.get("TMPDIR") and temporary_folder() == _TMP
    return is_default and not (os.path.isdir(_TMP) and can_write(_TMP))


PATCH = Patch(
    id="miopen-cache",
    summary="Give MIOpen a local folder where it cannot write to its own",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPRODUCED,
    could_act=lambda: _lacks_temporary_folder() or bool(obstacles(unset_variables())),
    when="on Linux, where MIOpen cannot write to a folder or a database, and no variable has chosen that folder",
    symptom="In a read-only container, under a user without a home, or after another user's job, the first convolution "
    "fails with `miopenStatusInternalError`, `miopenStatusUnknownError` or a `filesystem error`.",
    cause="MIOpen stores the kernels that it compiles in `~/.cache/miopen`, its tuning results in `~/.config/miopen`, "
    "and locks in `/tmp`. It has no fallback for a folder or a file that it cannot write.",
    upstream="https://github.com/ROCm/rocm-libraries/blob/develop/projects/miopen/src/binary_cache.cpp",
    on_import=move_unusable_folders,
)
