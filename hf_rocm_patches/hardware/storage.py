"""Where files are kept: on which file system, and whether this user can write there. Nothing here writes."""

import os
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hf_rocm_patches.hardware.sysroot import read_bytes, rooted

MOUNTS = "proc/mounts"
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_NETWORKED = {
    *("nfs", "nfs4", "lustre", "ceph", "cifs", "smb3", "afs", "coda", "ocfs2"),
    *("gpfs", "beegfs", "panfs", "wekafs", "dvs"),
}


class Mount(NamedTuple):
    kind: str
    options: str


def mounts() -> dict[str, Mount]:
    """By mount point. The last mount on a point is the one in use."""
    try:
        rows = [line.split() for line in os.fsdecode(read_bytes(rooted(MOUNTS), 1 << 24)).split("\n")]
    except OSError:
        return {}
    return {row[1].replace(r"\040", " "): Mount(row[2], row[3]) for row in rows if len(row) >= 4}


def file_system_of(folder: Path, known: Mapping[str, Mount]) -> str | None:
    """`folder` holds no link, and need not exist."""
    return next((known[str(path)].kind for path in (folder, *folder.parents) if str(path) in known), None)


def is_networked(folder: Path, known: Mapping[str, Mount]) -> bool:
    return file_system_of(folder, known) in _NETWORKED


def local_folders(first: Path) -> list[Path]:
    """The places for a job's own files on this node that this user can write, in order of preference."""
    folders, known = dict.fromkeys(Path(os.path.realpath(name)) for name in (first, *_TEMPORARY)), mounts()
    return [
        folder for folder in folders if os.path.isdir(folder) and can_write(folder) and not is_networked(folder, known)
    ]


def can_write(folder: Path) -> bool:
    """Whether it can be written or made. Nothing can be made through a link that leads nowhere."""
    nearest = Path(os.path.realpath(next(path for path in (folder, *folder.parents) if os.path.lexists(path))))
    is_kernels = nearest.parts[1:2] in (("proc",), ("sys",))  # access() says yes to root, who can make nothing there.
    return os.path.isdir(nearest) and not is_kernels and os.access(nearest, os.W_OK | os.X_OK)


def fixes_file() -> Path:
    """Where `doctor --fix` saves, for this user and this Python's environment."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    environment = zlib.crc32(os.fsencode(os.path.realpath(sys.prefix)))
    return Path(folder, "hf_rocm_patches", f"fixes-{environment:08x}.json")
