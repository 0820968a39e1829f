"""On a network file system, ranks on several nodes trip over each other's locks on MIOpen's databases."""

import os
from pathlib import Path

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, inform
from hf_rocm_patches.hardware.miopen import home_folder
from hf_rocm_patches.hardware.storage import is_networked, mounts
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._miopen_folders import move_folders, unset_variables


def move_networked_folders() -> None:
    if (folders := _networked_folders()) and (settings := move_folders(PATCH.id, folders)):
        inform(PATCH.id, f"a network file system holds {' and '.join(map(str, folders.values()))}, so now {settings}")


def _networked_folders() -> dict[str, Path]:
    known, folders = mounts(), {name: Path(os.path.realpath(home_folder(name))) for name in unset_variables()}
    return {variable: folder for variable, folder in folders.items() if is_networked(folder, known)}


PATCH = Patch(
    id="miopen-cache-network",
    summary="Give MIOpen a local folder where the home is on a network file system",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    opt_in=True,
    could_act=lambda: bool(_networked_folders()),
    when="on Linux, where one of MIOpen's folders is on a network file system, and no variable has chosen that folder",
    symptom="On a cluster, a job with convolutions fails with `miopenStatusInternalError`, `database is locked` or "
    "`disk I/O error`, often only from several nodes upwards.",
    cause="Every rank on every node opens the same SQLite and text databases in the shared home folder.",
    upstream="https://github.com/ROCm/MIOpen/issues/114",
    on_import=move_networked_folders,
)
