"""One child, seen from outside. Its answers are marked lines of its log, among whatever the libraries print."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

from hf_rocm_patches.doctor.probes.results import Verdict, one_line

MARK = "hf_rocm_patches answers "
# With our own sys.path, so that it finds the torch that the checks judged.
_PROGRAM = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__package__}.child as it; it.main()"
_TELLING = re.compile(r"error|fault|exception|abort|hang", re.IGNORECASE)


class Answer(NamedTuple):
    result: Verdict
    detail: str
    architectures: list[str | None] | None = None


class Child:
    def __init__(self, job: Mapping[str, object], environment: Mapping[str, str], log_file: str) -> None:
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        with open(log_file, "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, path, json.dumps(job)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._log_file, self._position, self._last_words = log_file, 0, ""

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        if sys.platform != "win32":  # Its compilers too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It dies when a hung driver lets go of it.
            self._process.wait(30)

    def next_answer(self) -> Answer | None:
        """None while the current probe runs."""
        status = self._process.poll()  # Asked first: what it wrote before it died is then in the log.
        with open(self._log_file, "rb") as log:
            log.seek(self._position)
            for raw in log:
                if status is None and not raw.endswith(b"\n"):
                    break
                self._position += len(raw)
                line = raw.decode(errors="replace").strip()
                if line.startswith(MARK):
                    self._last_words = ""
                    return Answer(*json.JSONDecoder().raw_decode(line, len(MARK))[0])
                if _TELLING.search(line):
                    self._last_words = one_line(line)
        if status is None:
            return None
        return Answer("crash", ": ".join(filter(None, [_ending(status), self._last_words])))


def _ending(status: int) -> str:
    if -status in set(signal.Signals):
        return f"killed by {signal.Signals(-status).name}"
    return f"it ended with status {status:#x}" if status > 255 else f"it ended with status {status}"  # 0xc0000005
