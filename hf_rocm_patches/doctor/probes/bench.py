"""Running probes in children. One child runs many, since torch's import is slow, and is replaced when one spoils it."""

import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType

from hf_rocm_patches.doctor.probes.process import Answer, Child
from hf_rocm_patches.doctor.probes.results import START, ProbeResult
from hf_rocm_patches.hardware.sysroot import SYSROOT
from hf_rocm_patches.problems.caches import CACHES

SCRATCH_VARIABLES = (
    *CACHES,
    *("TRITON_HOME", "AMD_COMGR_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"),
    *("TMPDIR", "TEMP", "TMP"),
)
_SETTINGS = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "HF_HUB_OFFLINE": "1",  # Importing bitsandbytes may ask the Hub for a kernel.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}
# A cold import from a network file system, and a compiler's first run, are slow on a healthy machine too.
_PATIENCE = {START: 3, "compile": 3}


class Bench(contextlib.ExitStack):
    """A context in which the signals that end a job unwind the stack, so that children and folders go with it."""

    def __init__(self, time_limit: float) -> None:
        super().__init__()
        self.architectures: list[str | None] = []
        """What torch reports for each GPU, once a child has started. None for another vendor's."""
        self._time_limit = time_limit

    def __enter__(self) -> "Bench":
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)):
                if signal.getsignal(number) is signal.SIG_DFL:
                    self.callback(signal.signal, number, signal.signal(number, _exit))
        return self

    def run(
        self, gpus: Sequence[int], ids: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> Iterator[ProbeResult]:
        """One result for each id, in order, from one child for each GPU. `variables` are set for them."""
        pending = list(ids)
        while pending:
            # The bench closes this too, in case the caller is interrupted while this generator is suspended.
            with self.enter_context(contextlib.ExitStack()) as stack:
                children = self._start(stack, gpus, [name for name in pending if name != START], variables or {})
                result = self._result(children, START, gpus)
                if pending[0] == START:
                    yield result
                    del pending[0]
                elif result.failed:
                    yield ProbeResult(pending.pop(0), result.gpu, result.result, f"as torch started: {result.detail}")
                while pending and not result.spoils_the_process:
                    result = self._result(children, pending.pop(0), gpus)
                    yield result
            if result.stops_the_rest:
                yield from (ProbeResult(name, result.gpu, "skip", f"{result.id} failed") for name in pending)
                return

    def _start(
        self, stack: contextlib.ExitStack, gpus: Sequence[int], ids: list[str], variables: Mapping[str, str]
    ) -> list[Child]:
        # Never an earlier child's caches, which may hold the wrong kernel that a remedy is meant to avoid.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="probe-", ignore_cleanup_errors=True))
        environment = {**os.environ, **variables, **_SETTINGS, **dict.fromkeys(SCRATCH_VARIABLES, folder)}
        environment.pop(SYSROOT, None)  # A probe runs here, not on a captured node.
        job = {"ids": ids, "ranks": len(gpus), "folder": folder, "lifetime": self._time_limit * 4}
        return [
            stack.enter_context(Child({**job, "gpu": gpu, "rank": rank}, environment, f"{folder}/{rank}.log"))
            for rank, gpu in enumerate(gpus)
        ]

    def _result(self, children: list[Child], name: str, gpus: Sequence[int]) -> ProbeResult:
        answer = _first_failure_or_last(children, self._time_limit * _PATIENCE.get(name, 1))
        if answer.architectures is not None and not self.architectures:
            self.architectures = answer.architectures
        gpu = gpus[0] if len(gpus) == 1 and self.architectures else None
        return ProbeResult(name, gpu, answer.result, answer.detail)


def _first_failure_or_last(children: list[Child], time_limit: float) -> Answer:
    deadline, waiting = time.monotonic() + time_limit, list(children)
    while True:
        # A crash comes first: the other ranks' errors follow from it.
        answers = {child: answer for child in waiting if (answer := child.next_answer())}
        waiting = [child for child in waiting if child not in answers]
        for answer in sorted(answers.values(), key=lambda answer: (answer.result != "crash", answer.result == "pass")):
            if answer.result != "pass" or not waiting:
                return answer
        if time.monotonic() > deadline:
            return Answer("timeout", f"it did not finish within {time_limit:g} s")
        time.sleep(0.02)


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)
