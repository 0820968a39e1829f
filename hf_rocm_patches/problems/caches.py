"""The folders in which MIOpen, Triton and torch.compile keep what they compile."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from hf_rocm_patches.hardware.machine import job_node_count
from hf_rocm_patches.hardware.miopen import UNDER_HOME
from hf_rocm_patches.hardware.storage import can_write, is_networked, mounts
from hf_rocm_patches.hardware.system import is_capture
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Severity,
    Weight,
    confirmed,
    generic,
    off_windows,
    rocm,
    vague,
)
from hf_rocm_patches.problems.common.signs import BUILT_IN_MIOPEN_DATABASE

# The folder that each variable replaces, under the home. torch.compile's own is per user, in the temporary folder.
_COMPILERS = {"TRITON_CACHE_DIR": ".triton/cache", "TORCHINDUCTOR_CACHE_DIR": None}
CACHES = {**UNDER_HOME, **_COMPILERS}
_FILE_ERRORS = (
    "{No such file or directory|Stale file handle|Device or resource busy|Disk quota exceeded|Permission denied|"
    "Read-only file system|No space left on device|Directory not empty}"
)


def _detect_bad_folders(variables: Mapping[str, object], setup: Setup) -> Iterator[Finding]:
    yield from _unwritable(folders := _folders(variables, setup))
    yield from _networked(folders)


def _detect_miopen_folders(setup: Setup) -> Iterator[Finding]:
    yield from _unwritable(folders := _folders(UNDER_HOME, setup))
    is_chosen = any(map(os.environ.get, UNDER_HOME))  # Our patches leave the user's own choice alone.
    yield from (it._replace(mended_by=None if is_chosen else "miopen-cache-network") for it in _networked(folders))


def _unwritable(folders: Mapping[str, Path]) -> Iterator[Finding]:
    if faulty := {variable: folder for variable, folder in folders.items() if not _is_writable(folder)}:
        message = f"This user cannot write to {_listed(faulty)}, so kernels that are compiled on first use fail."
        yield Finding("warning", message, Remedy("Do this on every node.", folders=tuple(faulty)))


def _networked(folders: Mapping[str, Path]) -> Iterator[Finding]:
    known = mounts()
    if shared := {
        name: folder for name, folder in folders.items() if _is_writable(folder) and is_networked(folder, known)
    }:
        message = f"A network file system holds {_listed(shared)}, where many nodes' ranks spoil each other's files."
        severity: Severity = "warning" if (job_node_count() or 1) > 1 else "info"
        yield Finding(severity, message, Remedy("Do this on every node.", folders=tuple(shared)))


def _folders(variables: Mapping[str, object], setup: Setup) -> dict[str, Path]:
    is_known = not is_capture() and setup.system != "windows"
    return {variable: folder for variable in variables if is_known and (folder := _folder(variable))}


def _folder(variable: str) -> Path | None:
    if value := os.environ.get(variable):
        return Path(os.path.realpath(os.path.expanduser(value)))
    if variable.startswith("MIOPEN"):
        home = os.environ.get("HOME", "").rstrip("/")  # Without one, MIOpen takes the temporary folder.
    else:
        home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    default = CACHES[variable]
    return Path(os.path.realpath(os.path.join(home, default))) if home and default else None


def _is_writable(folder: Path) -> bool:
    """Whether it can be written or made. MIOpen's entries in it may be another user's, who ran first."""
    if not can_write(folder):
        return False
    return all(os.access(entry, os.W_OK) for pattern in ("[0-9].[0-9]*", "gfx*") for entry in folder.glob(pattern))


def _listed(folders: Mapping[str, Path]) -> str:
    return " and ".join(map(str, dict.fromkeys(folders.values())))


def _move_miopen(setup: Setup) -> Remedy:
    if setup.system == "windows":
        return Remedy("Give MIOpen a fresh folder on a local disk.", folders=tuple(UNDER_HOME))
    return Remedy(
        "Give MIOpen a fresh folder on a local disk, made on every node before the ranks start. For a home on a "
        "network file system, `HF_ROCM_PATCHES_ENABLE=miopen-cache-network` does that by itself, as the patch "
        "`miopen-cache` does for a folder that cannot be written. If it still fails, MIOPEN_DISABLE_CACHE=1 compiles "
        "every kernel afresh.",
        folders=tuple(UNDER_HOME),
    )


MIOPEN_CACHE_UNUSABLE = Problem(
    id="miopen-cache-unusable",
    summary="MIOpen cannot use its cache folder",
    messages=[
        *rocm(
            "Internal error while accessing SQLite database: {disk I/O error|locking protocol|database is locked}",
            "Internal error while accessing SQLite database: {attempt to write a readonly|unable to open} database",
            "Internal error while accessing SQLite database: database {disk image is malformed|or disk is full}",
            "MIOpen…{Cannot open database file|unable to open database file}",
            "Timeout while waiting for Database: …{miopen|.ukdb|.udb}…",
            "MIOpen…{database is locked|readonly database|disk I/O error}",
            "MIOpen…{filesystem error|Db lock has failed|File is unwritable}",
            "{Permission denied|Read-only file system|Disk quota exceeded|Operation not permitted}…{/|.}miopen…",
            "{Stale file handle|No space left on device}…{/|.}miopen…",
            "filesystem…{.config|.cache|/tmp}/miopen",
            "miopen-lockfiles…{Permission denied|Operation not permitted}",
            "miopenStatusInternalError",
        ),
        *rocm("MIOpen…{Unable to create a directory|timed lock timed out}", weight=Weight.WARNING),
        *vague("Internal error while accessing SQLite database", "MIOpen Error: …{sqlite_db|lock_file}.cpp"),
    ],
    when="where the home folder is on a network file system or read-only, or users or ranks share the folder",
    applies=BUILT_IN_MIOPEN_DATABASE.is_absent,
    cause="MIOpen's databases are in a folder that is shared over the network, damaged, or not writable.",
    check="A line from MIOpen before the error names SQLite, a lock or a folder.",
    detect=_detect_miopen_folders,
    finding_id="cache-folder",
    remedy=_move_miopen,
    mended_by=("miopen-cache", "miopen-cache-network"),
    sources=confirmed("ROCm/tensorflow-upstream#1419", "ROCm/MIOpen#2214", "ROCm/MIOpen#124"),
)

COMPILE_CACHE_SHARED = Problem(
    id="compile-cache-shared",
    summary="Ranks trip over each other in Triton's or Inductor's cache",
    messages=[
        *generic(f"{_FILE_ERRORS}: '…{{/.triton|triton_cache|triton-cache|torchinductor_|.hsaco}}…"),
        *generic("Stale file handle", "Disk quota exceeded", frame="triton"),
        *generic("Stale file handle", "Disk quota exceeded", frame="torch._inductor"),
        *generic("{.triton/|triton_cache|torchinductor_}…: Stale file handle"),
    ],
    when="where the cache, by default in the home folder, is on a network file system",
    applies=off_windows,
    cause="The cache of compiled kernels is in a folder that ranks share over the network, or that is full or not "
    "yours.",
    detect=partial(_detect_bad_folders, _COMPILERS),
    finding_id="cache-folder",
    remedy=Remedy("This keeps the caches on each node's own disk.", folders=tuple(_COMPILERS)),
    sources=confirmed("triton-lang/triton#11512", "pytorch/torchtitan#2146", "pytorch/pytorch#173679"),
)
