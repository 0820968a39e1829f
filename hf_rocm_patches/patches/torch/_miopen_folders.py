"""Giving MIOpen folders on this node that are this user's alone."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Collection
from pathlib import Path

from hf_rocm_patches.engine import caution, is_ours, set_variable
from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.hardware.miopen import (
    KERNEL_CACHE,
    TUNING_FILES,
    USER_DB,
    home_folder,
    temporary_folder,
    variables_in_use,
)
from hf_rocm_patches.hardware.storage import local_folders


def unset_variables() -> list[str]:
    """A folder that the user has named is left alone."""
    return [name for name in variables_in_use() if not os.environ.get(name)] if sys.platform == "linux" else []


def move_folders(patch_id: str, variables: Collection[str]) -> str | None:
    """Returns the new settings in words, unless no place was found."""
    preferred = temporary_folder().parents[1] if is_ours("TMPDIR") else temporary_folder()  # Beside ours, not in it.
    for parent in local_folders(preferred):
        if folders := _make_in(parent, variables):
            if USER_DB in folders:
                _copy_tuning(home_folder(USER_DB), folders[USER_DB])
            for variable, folder in folders.items():
                set_variable(variable, str(folder))
            return " and ".join(f"{variable}={folder}" for variable, folder in folders.items())
    names = " and ".join(variables)
    caution(patch_id, f"found no private local folder for MIOpen. If a convolution fails, set {names}", here=True)
    return None


def _make_in(parent: Path, variables: Collection[str]) -> dict[str, Path] | None:
    """Made here, since MIOpen fails where ranks race to make one."""
    private, build = parent / f"hf-rocm-miopen-{os.geteuid()}", torch_build()
    # MIOpen names the databases by its release, but in older releases not a kernel cache that a variable has moved.
    names = {USER_DB: "db", KERNEL_CACHE: f"kernels-hip-{build.hip if build else None}", "TMPDIR": "tmp"}
    folders = {variable: private / names[variable] for variable in variables}
    try:
        return folders if all(map(_make_private, [private, *folders.values()])) else None
    except OSError:
        return None


def _make_private(folder: Path) -> bool:
    """Whoever else could write there could choose the kernels that this job runs."""
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_own and status.st_mode & 0o777 == 0o700 and os.access(folder, os.W_OK)


def _copy_tuning(source: Path, target: Path) -> None:
    """So that the job keeps its choice of kernels. But in the temporary folder, anyone may have made that choice."""
    if source.parents[1] == temporary_folder():
        return
    staged = target / f"copy-{os.getpid()}"
    with contextlib.suppress(OSError):
        for file in source.glob(TUNING_FILES):
            if file.is_file() and not (target / file.name).exists():
                with contextlib.suppress(OSError):  # It cannot be read, or another rank was quicker.
                    shutil.copyfile(file, staged)
                    os.link(staged, target / file.name)
                staged.unlink(missing_ok=True)
