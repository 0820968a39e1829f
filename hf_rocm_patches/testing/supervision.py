"""What a run tells `verify` while it runs: that it wants the GPU, and which step a crash would be laid to."""

import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hf_rocm_patches.processes import LOG, POLL_SECONDS, tell
from hf_rocm_patches.testing.simulation import simulated

RUN_FOLDER = "HF_ROCM_PATCHES_RUN_FOLDER"
GPU_WANTED, GPU_GRANTED = "gpu-wanted", "gpu-granted"  # Files there, since any process of the run may ask.

_CRASHES: dict[int | None, str] = {-signal.SIGSEGV: "a segmentation fault", -signal.SIGABRT: "an abort"}
_WINDOWS_CRASHES: dict[int | None, str] = {0xC0000005: "an access violation", 0xC0000409: "an abort", 3: "an abort"}
# Native code that cannot allocate often aborts.
_OUT_OF_MEMORY = r"(?i)out.?of.?(memory|resources)|bad.alloc|(cannot|can't|failed to|unable to) allocate|MemoryError"


class Suspicion(NamedTuple):
    """Told as a suspect step begins and ends. The last one counts."""

    step: str | None = None
    simulated: tuple[str, ...] = ()
    log: Path | None = None
    log_start: int = 0

    def crash(self, status: int | None) -> str | None:
        """The failure, if this exit status is one."""
        crashes = _WINDOWS_CRASHES if sys.platform == "win32" else _CRASHES
        if not (self.step and self.log and status in crashes):
            return None
        if re.search(_OUT_OF_MEMORY, self.log.read_bytes()[self.log_start :].decode(errors="replace")):
            return None
        return f"the process died of {crashes[status]} in {self.step}"


_suspicions = [Suspicion()]


def claim_gpu() -> None:
    """Wait until no other run computes on this machine's GPUs, and keep them until this run ends.

    Call it after the slow imports. The wait does not count towards the time limit. Outside `verify` it does nothing.
    """
    if folder := _run_folder():
        (folder / GPU_WANTED).touch()
        while not (folder / GPU_GRANTED).exists():
            time.sleep(POLL_SECONDS)


@contextmanager
def suspect_step(name: str) -> Iterator[None]:
    """Mark the step that is reported to crash, such as "torch._grouped_mm": a segfault or abort in it is the failure.

    Any other death stays an error, and exceptions pass through. It works on the ranks of `run_ranks` too.
    """
    _finish_kernels()
    sys.stdout.flush()
    log = folder / LOG if (folder := _run_folder()) else None
    _suspicions.append(Suspicion(name, tuple(dict.fromkeys(simulated)), log, log.stat().st_size if log else 0))
    tell(_suspicions[-1])
    try:
        yield
        _finish_kernels()
    finally:
        _suspicions.pop()
        tell(_suspicions[-1])


def _run_folder() -> Path | None:
    return Path(os.environ[RUN_FOLDER]) if RUN_FOLDER in os.environ else None


def _finish_kernels() -> None:
    """A kernel's fault strikes after its launch has returned, and must be laid to the step that launched it."""
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized():
        cuda.synchronize()
