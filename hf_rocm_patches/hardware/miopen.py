"""Where MIOpen, ROCm's convolution library, keeps its files on Linux, and what there would stop it."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hf_rocm_patches.hardware.storage import Mount, can_write, file_system_of, mounts

USER_DB = "MIOPEN_USER_DB_PATH"
KERNEL_CACHE = "MIOPEN_CUSTOM_CACHE_DIR"
UNDER_HOME = {USER_DB: ".config/miopen", KERNEL_CACHE: ".cache/miopen"}
"""The folder that each variable replaces. MIOpen ignores the XDG variables."""
TUNING_FILES = "gfx*db.txt"
LOCKS = "miopen-lockfiles"
_FILES = {USER_DB: (TUNING_FILES, "gfx*.udb"), KERNEL_CACHE: ("gfx*.ukdb*",)}
_NETWORKS_THAT_IT_KNOWS = {"nfs", "nfs4", "lustre", "ceph", "cifs", "smb3", "afs", "coda", "ocfs2"}


def temporary_folder() -> Path:
    """As C++ finds it. Python's tempfile would write a file to test it, and go on to other folders."""
    return Path(next(filter(None, map(os.environ.get, ("TMPDIR", "TMP", "TEMP", "TEMPDIR"))), "/tmp"))


def variables_in_use() -> list[str]:
    is_cache_off = os.environ.get("MIOPEN_DISABLE_CACHE", "").lower() in ("1", "on", "yes", "true", "enable", "enabled")
    return [USER_DB] if is_cache_off else [USER_DB, KERNEL_CACHE]


def home_folder(variable: str) -> Path:
    home = os.environ.get("HOME", "")
    return (temporary_folder() if home in ("", "/") else Path(home)) / UNDER_HOME[variable]


def possible_folders(variable: str, known: Mapping[str, Mount]) -> list[Path]:
    """Where MIOpen will keep what this variable is for.

    It leaves a network file system for the temporary folder, under names that are the same for every user. Releases
    up to 3.5.1 write straight into it, and later ones make their usual folders there.
    """
    if value := os.environ.get(variable):  # To MIOpen, empty is unset.
        return [Path(os.path.expanduser(value))]
    in_home, temporary = home_folder(variable), temporary_folder()
    if file_system_of(Path(os.path.realpath(in_home)), known) not in _NETWORKS_THAT_IT_KNOWS:
        return [in_home]
    if any(map(_is_own, _entries(temporary, *_FILES[variable]))):
        return [temporary]
    return [temporary, temporary / UNDER_HOME[variable]]


def obstacles(variables: Iterable[str]) -> dict[str, Path]:
    """By variable, the first folder or file that MIOpen needs for its purpose, and that this user may not change."""
    known = mounts()
    return {variable: path for variable in variables if (path := _first_obstacle(variable, known))}


def _first_obstacle(variable: str, known: Mapping[str, Mount]) -> Path | None:
    return next((path for folder in possible_folders(variable, known) for path in _obstacles(variable, folder)), None)


def lock_obstacle(folder: Path) -> Path | None:
    """Some locks are beside the tuning files. Others are always in the temporary folder."""
    if not can_write(folder / LOCKS):
        return folder / LOCKS
    return next((lock for lock in _entries(folder / LOCKS, "*.lock") if not os.access(lock, os.W_OK)), None)


def _obstacles(variable: str, folder: Path) -> Iterator[Path]:
    is_shared = folder == temporary_folder()
    versions = _entries(folder, "[0-9]*.[0-9]*.[0-9]*") if variable == KERNEL_CACHE and not is_shared else []
    # Unless its own is there already, MIOpen has to make a folder for its release.
    holders = versions if versions and _loaded_release() else [folder, *versions]
    for holder in holders:
        if not can_write(holder):
            yield holder
        for file in _entries(holder, *_FILES[variable]):
            if (is_shared and not _is_own(file)) or not _can_change(file):
                yield file
    if variable == USER_DB and (lock := lock_obstacle(folder)):
        yield lock


def _entries(folder: Path, *patterns: str) -> list[Path]:
    names = sorted(name for pattern in patterns for name in glob.glob(pattern, root_dir=folder))
    return [folder / name for name in names if not _is_of_another_release(name)]


def _is_of_another_release(name: str) -> bool:
    stated = re.search(r"(?:^|\.HIP\.)(\d+)[._](\d+)[._](\d+)", name)
    return stated is not None and _loaded_release() not in (None, tuple(map(int, stated.groups())))


def _loaded_release() -> tuple[int, ...] | None:
    """torch loads MIOpen as it is imported. Asking does not start HIP."""
    import ctypes

    for name in ("libMIOpen.so.1", "libMIOpen.so"):
        try:
            library = ctypes.CDLL(name, os.RTLD_NOLOAD)
        except OSError:
            continue
        numbers = [ctypes.c_size_t() for _ in range(3)]
        library.miopenGetVersion(*map(ctypes.byref, numbers))
        return tuple(number.value for number in numbers)
    return None


def _is_own(file: Path) -> bool:
    try:
        return file.lstat().st_uid == os.geteuid()
    except OSError:  # SQLite's journals come and go.
        return True


def _can_change(file: Path) -> bool:
    """MIOpen also sets the mode of a tuning file, which takes the same right as O_NOATIME: its owner's, or root's."""
    if not os.access(file, os.W_OK):
        return not os.path.lexists(file)
    if file.match(TUNING_FILES):
        try:
            os.close(os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOATIME))
        except OSError as error:
            return error.errno == errno.ENOENT
    return True
