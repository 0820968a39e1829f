"""Messages from one process to another, in a file: unlike a pipe it never fills up, and is the same on Windows."""

import pickle
from pathlib import Path
from typing import Any

import cloudpickle

ANSWERS, REQUESTS = "answers", "requests"
_LENGTH_BYTES = 8


class Mailbox:
    def __init__(self, file: Path) -> None:
        self._file, self._position = file, 0

    def send(self, message: object) -> None:
        data = cloudpickle.dumps(message)
        with self._file.open("ab") as file:
            file.write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)

    def receive(self) -> Any:
        """The next message, or None while there is no whole one."""
        if not self._file.exists():
            return None
        with self._file.open("rb") as file:
            file.seek(self._position)
            header = file.read(_LENGTH_BYTES)
            length = int.from_bytes(header, "big")
            if len(header) < _LENGTH_BYTES or len(data := file.read(length)) < length:
                return None
            self._position = file.tell()
        return pickle.loads(data)
