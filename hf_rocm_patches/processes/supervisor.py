"""Children, seen from their parent."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hf_rocm_patches.processes import inside, keeper
from hf_rocm_patches.processes.mailbox import ANSWERS, REQUESTS, Mailbox, send

T = TypeVar("T")
LOG = "log"


class Stopped(Exception):
    """The supervisor was stopped before this child had ended."""


class Child(Mailbox, contextlib.AbstractContextManager["Child"]):
    """One process, with all that it starts, and a private folder. Leaving the block removes them."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="hf-rocm-", ignore_cleanup_errors=True)
        self.folder = Path(self._folder.name).resolve()
        self.log = self.folder / LOG
        self.log.touch()
        super().__init__(self.folder / ANSWERS)
        self._process: subprocess.Popen[bytes] | None = None
        self._server: Child | None = None
        self._fork: int | None = None
        self._ending = threading.Lock()

    def start(
        self,
        function: Callable[[Any], object],
        argument: object,
        variables: Mapping[str, str],
        server: "Child | None" = None,
    ) -> None:
        """Call a module's function with an argument that JSON can hold. It runs in the folder, and prints to the log.

        Without a server, in a new interpreter that has only these variables. With one, in a fork of that.
        """
        arguments = [f"{function.__module__}:{function.__name__}", json.dumps(argument), str(self.folder)]
        variables = {**variables, "TMPDIR": str(self.folder)}
        if server:
            send(server.folder / REQUESTS, (arguments, variables, self.log))
            self._server = server
            return
        command = [sys.executable, "-c", inside.PROGRAM, *arguments]
        if sys.platform != "win32":
            command = [sys.executable, "-S", keeper.__file__, str(self.folder), str(os.getpid()), *command]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env=variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def fork(self, work: Callable[[], object]) -> None:
        """Do `work` in a copy of this process, which prints where this one does. Not on Windows."""
        self._fork = keeper.fork_kept(self.folder, lambda: inside.run_as_child(self.folder, work))

    def status(self) -> int | None:
        """How it ended, a signal being negative. None while it runs. Ask before `receive`, to miss nothing."""
        above = self._process.poll() if self._process else self._server.status() if self._server else None
        try:
            return int((self.folder / keeper.STATUS).read_text())
        except FileNotFoundError:
            return above  # It has no keeper, or that was killed.

    def output(self, start: int = 0) -> str:
        return self.log.read_bytes()[start:].decode(errors="replace")

    def end(self) -> None:
        """Returns once its processes are gone, or hang in the driver for good."""
        with self._ending:
            if not (self._process or self._server or self._fork) or not self.folder.exists():
                return
            (self.folder / keeper.END).touch()
            if sys.platform == "win32" and self._process and self.status() is None:
                if taskkill := shutil.which("taskkill"):
                    subprocess.run([taskkill, "/T", "/F", "/PID", str(self._process.pid)], capture_output=True)
                self._process.kill()
            deadline = time.monotonic() + keeper.PATIENCE_SECONDS + 5
            while self.status() is None and time.monotonic() < deadline:
                time.sleep(keeper.POLL_SECONDS)
            with contextlib.suppress(subprocess.TimeoutExpired, ChildProcessError):
                if self._process:
                    self._process.wait(5)
                elif self._fork:
                    os.waitpid(self._fork, 0)
            self._server = self._fork = None

    def __exit__(self, *_: object) -> None:
        self.end()
        self._folder.cleanup()


class Supervisor:
    """Any number of children at once, from any number of threads. Leaving the block removes those that are left."""

    def __init__(self) -> None:
        self.stopped = False
        """Set it to make every wait raise `Stopped`. A signal handler may."""
        self._children: list[Child] = []

    def __enter__(self: T) -> T:
        return self

    def new_child(self) -> Child:
        if self.stopped:
            raise Stopped
        self._children.append(child := Child())
        return child

    def wait_for(self, ask: Callable[[], T | None], seconds: float = float("inf")) -> T:
        """The first answer that is not None. Raises TimeoutError."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                answer = ask()
            finally:  # Whatever it found may come of the stop: on Windows, Ctrl-C reaches the child too.
                if self.stopped:
                    raise Stopped
            if answer is not None:
                return answer
            if time.monotonic() > deadline:
                raise TimeoutError(f"it did not finish within {seconds:g} s")
            time.sleep(keeper.POLL_SECONDS)

    def __exit__(self, *_: object) -> None:
        self.stopped = True
        with contextlib.ExitStack() as children:  # In reverse, so a server outlasts its forks.
            for child in self._children:
                children.push(child)
