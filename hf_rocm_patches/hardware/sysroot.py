"""Reading `sys/` and `dev/`: this machine's, or those of a capture under HF_ROCM_PATCHES_SYSROOT."""

import contextlib
import errno
import os
import stat

SYSROOT = "HF_ROCM_PATCHES_SYSROOT"
KFD_DEVICE = "dev/kfd"
# A copied file keeps neither its owner nor its cgroup, so a capture holds a refusal as text, such as "EPERM".
_REFUSALS = {name: code for code, name in errno.errorcode.items()}


def rooted(name: str) -> str:
    return os.path.join(os.environ.get(SYSROOT) or "/", name)


def read_bytes(path: str | os.PathLike[str], most: int) -> bytes:
    """The start of a regular file. Someone else's capture may hold a pipe or a device instead, which is not opened."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "not a regular file", path)
    with open(path, "rb") as file:
        return file.read(most)


def read(name: str) -> str:
    """Raises OSError, also for a refusal that a capture has recorded."""
    text = read_bytes(rooted(name), 1 << 16).decode("ascii", "replace").replace("\r\n", "\n").strip()
    if code := _REFUSALS.get(text):
        raise OSError(code, os.strerror(code), rooted(name))
    return text


def numbered_entries(folder: str) -> list[int]:
    """The numbers that name entries of `folder`, in order. None of them where it cannot be listed."""
    try:
        return sorted(int(name) for name in os.listdir(rooted(folder)) if name.isdecimal())
    except OSError:
        return []


def device_error(name: str) -> int | None:
    """The errno that opening this device would give, or None. A device that would open is not opened."""
    path = rooted(name)
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):  # A capture's placeholder, which need not be writable.
            if status.st_size or not os.access(path, os.R_OK):
                read(name)
        elif not os.access(path, os.R_OK | os.W_OK):
            os.close(os.open(path, os.O_RDWR))  # Only the failure tells a cgroup's EPERM from EACCES.
    except OSError as error:
        return error.errno
    return None


def hip_has_started() -> bool:
    """Whether this process has the GPU driver open, after which its forked children cannot use a GPU."""
    drivers = {os.path.realpath(rooted(name)) for name in (KFD_DEVICE, "dev/dxg")}
    try:
        descriptors = os.listdir("/proc/self/fd")
    except OSError:
        return False
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # Closed since it was listed.
            if os.readlink(f"/proc/self/fd/{descriptor}") in drivers:
                return True
    return False
