"""What runs in a child."""

import json
import os
import pkgutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from hf_rocm_patches.processes.keeper import POLL_SECONDS, fork_kept
from hf_rocm_patches.processes.mailbox import ANSWERS, REQUESTS, Mailbox, send

PROGRAM = f"import sys, {__name__} as child; child.main(*sys.argv[1:])"
_folder: Path | None = None


def tell(message: object) -> None:
    """Send anything but None to `Child.receive`. Outside a child it does nothing."""
    if _folder:
        sys.stdout.flush()
        sys.stderr.flush()
        send(_folder / ANSWERS, message)


def main(function: str, argument: str, folder: str) -> None:
    run_as_child(Path(folder), lambda: pkgutil.resolve_name(function)(json.loads(argument)))


def run_as_child(folder: Path, work: Callable[[], object]) -> None:
    global _folder
    _folder = folder
    work()


def serve_forks() -> NoReturn:
    """Become the `server` of `Child.start`: each of those children begins as a copy of this process. Linux only."""
    assert _folder
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The keepers leave their statuses in files.
    requests = Mailbox(_folder / REQUESTS)
    while True:
        while request := requests.receive():
            arguments, variables, log = request
            fork_kept(log.parent, partial(_as_if_started_anew, arguments, variables, log))
        time.sleep(POLL_SECONDS)


def _as_if_started_anew(arguments: list[str], variables: Mapping[str, str], log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # Importing dynamo names a cache under the temporary folder, which children must not share.
    for name in [name for name, value in os.environ.items() if value.startswith(str(_folder))]:
        del os.environ[name]
    os.environ.update(variables)
    tempfile.tempdir = None
    os.chdir(log.parent)
    main(*arguments)
