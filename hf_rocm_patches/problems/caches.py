"""The folders in which MIOpen, Triton and torch.compile keep what they compile."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from hf_rocm_patches.hardware.machine import job_node_count
from hf_rocm_patches.hardware.miopen import (
    UNDER_HOME,
    home_folder,
    lock_obstacle,
    obstacles,
    temporary_folder,
    variables_in_use,
)
from hf_rocm_patches.hardware.storage import can_write, is_networked, local_folders, mounts
from hf_rocm_patches.hardware.system import is_capture
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Severity,
    Weight,
    confirmed,
    documented,
    generic,
    off_windows,
    rocm,
    unless,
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
_LOCKS_IN_TMP = "/tmp/miopen-lockfiles"  # Which MIOpen's own variables do not move.
_LOCK_ERRORS = (
    "Error creating file <…> for locking",
    "miopen-lockfiles…{Permission denied|Operation not permitted|Read-only file system}",
    "{Permission denied|Operation not permitted|Read-only file system}…miopen-lockfiles",
    "{No space left on device|filesystem error|filesystem::}…miopen-lockfiles",
)
_DATABASE_ERRORS = (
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
    "Internal error while accessing SQLite database: file is not a database",
    "filesystem error: cannot set permissions: …{.ufdb|.udb}.txt",
    "miopenStatusInternalError",
)
# All that the libraries say where a kernel could not be unpacked or compiled for want of a folder.
_ANY_FOLDER_ERRORS = (
    "miopenStatusUnknownError",
    "HIPRTC_ERROR_COMPILATION",
    "{rocblas_status_internal_error|HIPBLAS_STATUS_INTERNAL_ERROR}",
)


def _detect_compiler_folders(setup: Setup) -> Iterator[Finding]:
    folders = {name: folder for name in _COMPILERS if _can_look(setup) and (folder := _compiler_folder(name))}
    yield from _unwritable({name: folder for name, folder in folders.items() if not can_write(folder)})
    yield from _networked({name: folder for name, folder in folders.items() if can_write(folder)})


def _detect_miopen_folders(setup: Setup) -> Iterator[Finding]:
    if not _can_look(setup):
        return
    yield from _unwritable(blocked := obstacles(variables_in_use()))
    folders = {name: os.path.expanduser(os.environ.get(name) or home_folder(name)) for name in variables_in_use()}
    shared = {name: Path(os.path.realpath(folder)) for name, folder in folders.items() if name not in blocked}
    is_chosen = any(map(os.environ.get, UNDER_HOME))  # Our patches leave the user's own choice alone.
    yield from (it._replace(mended_by=None if is_chosen else "miopen-cache-network") for it in _networked(shared))


def _detect_temporary_folder(setup: Setup) -> Iterator[Finding]:
    if not _can_look(setup):
        return
    folder = temporary_folder()
    if path := (lock_obstacle(folder) if os.path.isdir(folder) and can_write(folder) else folder):
        yield Finding("warning", f"This user cannot write to {path}, where ROCm keeps locks and scratch files.")


def _unwritable(paths: Mapping[str, Path]) -> Iterator[Finding]:
    if paths:
        message = f"This user cannot write to {_listed(paths)}, so kernels that are compiled on first use fail."
        yield Finding("warning", message, Remedy("Do this on every node.", folders=tuple(paths)))


def _networked(folders: Mapping[str, Path]) -> Iterator[Finding]:
    known = mounts()
    if shared := {name: folder for name, folder in folders.items() if is_networked(folder, known)}:
        message = f"A network file system holds {_listed(shared)}, where many nodes' ranks spoil each other's files."
        severity: Severity = "warning" if (job_node_count() or 1) > 1 else "info"
        yield Finding(severity, message, Remedy("Do this on every node.", folders=tuple(shared)))


def _can_look(setup: Setup) -> bool:
    return setup.is_here and not is_capture() and setup.system != "windows"


def _compiler_folder(variable: str) -> Path | None:
    if value := os.environ.get(variable):
        return Path(os.path.realpath(os.path.expanduser(value)))
    home, default = os.environ.get("TRITON_HOME") or os.path.expanduser("~"), _COMPILERS[variable]
    return Path(os.path.realpath(os.path.join(home, default))) if default else None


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


def _move_temporary_folder(setup: Setup) -> Remedy:
    """`folders` would be made in the temporary folder, so MIOpen's own can follow only once that has moved."""
    places = local_folders(Path("/tmp")) if _can_look(setup) else []
    move = f'export TMPDIR="$(mktemp -d -p {shlex.quote(str(places[0])) if places else "/dev/shm"})"'
    others = Remedy(folders=tuple(obstacles(variables_in_use()) if _can_look(setup) else ())).for_shell(setup.system)
    return Remedy(
        "Do this on every node. Only TMPDIR moves these files. A read-only container can instead be given a /tmp, as "
        "with Docker's `--tmpfs /tmp:exec`.",
        command="; ".join(filter(None, [move, others])),
    )


def _has_no_temporary_folder(setup: Setup) -> bool:
    return bool(TEMPORARY_FOLDER_UNUSABLE.detected(setup))


def _has_unusable_miopen_folder(setup: Setup) -> bool:
    return _can_look(setup) and bool(obstacles(variables_in_use()))


TEMPORARY_FOLDER_UNUSABLE = Problem(
    id="temporary-folder-unusable",
    summary="ROCm's libraries cannot write to the temporary folder",
    messages=[
        *unless(".config/miopen", rocm(*_LOCK_ERRORS)),
        *rocm("MIOpen…filesystem error: temp_directory_path"),
        *rocm(*_ANY_FOLDER_ERRORS, only=_has_no_temporary_folder),
    ],
    when="in a read-only container, where TMPDIR names a folder that is gone, or after another user's job",
    applies=off_windows,
    cause="MIOpen keeps locks in the temporary folder's `miopen-lockfiles`, and ROCm unpacks and compiles kernels in "
    "that folder. This user cannot write there.",
    check='`touch "${TMPDIR:-/tmp}/miopen-lockfiles"` fails.',
    detect=_detect_temporary_folder,
    conclusive=lambda setup: setup.is_the_job,
    finding_id="cache-folder",
    remedy=_move_temporary_folder,
    mended_by=("miopen-cache",),
    ran_on_rocm=True,
    sources=documented("ROCm/rocm-libraries/blob/develop/projects/miopen/src/lock_file.cpp"),
)

MIOPEN_CACHE_UNUSABLE = Problem(
    id="miopen-cache-unusable",
    summary="MIOpen cannot use its cache folder",
    messages=[
        *unless(_LOCKS_IN_TMP, rocm(*_DATABASE_ERRORS, *_LOCK_ERRORS)),
        *rocm("miopenStatusUnknownError", only=_has_unusable_miopen_folder),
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
    ran_on_rocm=True,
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
    detect=_detect_compiler_folders,
    finding_id="cache-folder",
    remedy=Remedy("This keeps the caches on each node's own disk.", folders=tuple(_COMPILERS)),
    ran_on_rocm=True,
    sources=confirmed("triton-lang/triton#11512", "pytorch/torchtitan#2146", "pytorch/pytorch#173679"),
)
