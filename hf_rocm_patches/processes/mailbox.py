"""Messages from one process to another, in a file: unlike a pipe it never fills up, and is the same on Windows."""

import contextlib
import pickle
from pathlib import Path
from typing import Any

import cloudpickle

ANSWERS, REQUESTS = "answers", "requests"


def send(file: Path, message: object) -> None:
    with file.open("ab") as stream:
        stream.write(cloudpickle.dumps(message))


class Mailbox:
    def __init__(self, file: Path) -> None:
        self._file, self._position, self._last = file, 0, None

    def receive(self) -> Any:
        """The next message, or None while there is no whole one."""
        with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), self._file.open("rb") as stream:
            stream.seek(self._position)
            self._last, self._position = pickle.load(stream), stream.tell()
            return self._last

    def last_told(self) -> Any:
        while self.receive() is not None:
            pass
        return self._last
