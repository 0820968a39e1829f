"""The small process above each child. It outlives the child and the parent, so it can leave nothing running.

As a script, `keeper.py FOLDER PARENT COMMAND...`, it has the standard library alone. Not for Windows.
"""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

END, STATUS = "end", "status"
"""Files in the child's folder: the parent's request, and the keeper's answer once every process is gone."""
POLL_SECONDS = 0.02
PATIENCE_SECONDS = 20  # A process that hangs in the GPU's driver dies only when that lets go of it.
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def fork_kept(folder: Path, work: Callable[[], object]) -> int:
    """Do `work` in a fork of this process. Returns the id of its keeper."""
    parent = os.getpid()
    return _fork(lambda: _keep(folder, parent, work))


def _keep(folder: Path, parent: int, work: Callable[[], object]) -> None:
    import resource

    def as_the_child() -> None:
        os.setpgid(0, 0)
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        work()

    with contextlib.suppress(PermissionError):  # It leads a session already.
        os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some children are meant to crash, and a core takes gigabytes.
    _prctl(_SET_CHILD_SUBREAPER, 1)  # Orphans come here, even those with a session of their own, as torchrun's ranks.
    child, statuses = _fork(as_the_child), dict[int, int]()
    while _collect(statuses) and child not in statuses and os.getppid() == parent and not (folder / END).exists():
        time.sleep(POLL_SECONDS)

    deadline, doomed = time.monotonic() + PATIENCE_SECONDS, [-child]
    while True:
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        if not _collect(statuses) or time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
        doomed = _own_children()
    with contextlib.suppress(FileNotFoundError):  # The parent has given up waiting.
        (folder / f"{STATUS}.partial").write_text(str(statuses.get(child, -signal.SIGKILL)))
        (folder / f"{STATUS}.partial").replace(folder / STATUS)


def _collect(statuses: dict[int, int]) -> bool:
    """Note how this process's children have ended. Returns whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _own_children() -> list[int]:
    children = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # It has ended meanwhile.
            if int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(folder.name))
    return children


def _fork(work: Callable[[], object]) -> int:
    _flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        work()
        status = 0
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else int(error.code is not None)
    except BaseException:  # noqa: BLE001 - a fork must never return into its parent's code
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


if __name__ == "__main__":
    _keep(Path(sys.argv[1]), int(sys.argv[2]), lambda: os.execv(sys.argv[3], sys.argv[3:]))
