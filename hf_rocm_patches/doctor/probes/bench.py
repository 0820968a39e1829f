"""Running probes in children. One child runs many, since torch's import is slow, and is replaced when one spoils it."""

import contextlib
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from hf_rocm_patches.doctor.probes.child import probe, serve
from hf_rocm_patches.doctor.probes.results import START, Answer, ProbeResult, one_line
from hf_rocm_patches.engine.ids import DISABLE, with_added
from hf_rocm_patches.hardware.sysroot import SYSROOT
from hf_rocm_patches.problems.caches import CACHES
from hf_rocm_patches.processes import Child, Supervisor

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
_PATCHES_THAT_HIDE_FAULTS = ("attention-blocks", "attention-check")
# A cold import from a network file system, and a compiler's first run, are slow on a healthy machine too.
_PATIENCE = {START: 3, "compile": 3}
_TELLING = re.compile(r"error|fault|exception|abort|hang", re.IGNORECASE)


class Bench(contextlib.ExitStack):
    """A context in which the signals that end a job unwind the stack, so that children and folders go with it.

    Several threads may `run` at once. With `forks`, torch is imported only once, with the first run's variables.
    """

    def __init__(self, time_limit: float, *, forks: bool = False) -> None:
        super().__init__()
        self.architectures: list[str | None] = []
        """What torch reports for each GPU, once a child has started. None for another vendor's."""
        self._time_limit = time_limit
        self._supervisor = Supervisor()
        self._forks = forks and sys.platform == "linux"
        self._server: Child | None = None

    def __enter__(self) -> "Bench":
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)):
                if signal.getsignal(number) is signal.SIG_DFL:
                    self.callback(signal.signal, number, signal.signal(number, lambda it, _: sys.exit(128 + it)))
        self.push(self._supervisor)
        return self

    def run(
        self, gpus: Sequence[int], ids: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> Iterator[ProbeResult]:
        """One result for each id, in order, from one child for each GPU. `variables` are set for them."""
        pending = list(ids)
        while pending:
            with contextlib.ExitStack() as stack:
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
        children = [stack.enter_context(self._supervisor.new_child()) for _ in gpus]
        # Never an earlier child's caches, which may hold the wrong kernel that a remedy is meant to avoid.
        folder = str(children[0].folder)
        environment = {**os.environ, **variables, **_SETTINGS, **dict.fromkeys(SCRATCH_VARIABLES, folder)}
        path = [os.path.abspath(entry) for entry in sys.path]  # To find this package, and the torch that we judged.
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *path]))
        environment[DISABLE] = with_added(DISABLE, *_PATCHES_THAT_HIDE_FAULTS)
        environment.pop(SYSROOT, None)  # A probe runs here, not on a captured node.
        job = {"ids": ids, "ranks": len(gpus), "folder": folder, "path": path, "lifetime": self._time_limit * 4}
        if self._forks and self._server is None:
            self._server = self._supervisor.new_child()
            self._server.start(serve, path, environment | dict.fromkeys(SCRATCH_VARIABLES, str(self._server.folder)))
        for rank, (child, gpu) in enumerate(zip(children, gpus, strict=True)):
            child.start(probe, {**job, "gpu": gpu, "rank": rank}, environment, self._server)
        return children

    def _result(self, children: list[Child], name: str, gpus: Sequence[int]) -> ProbeResult:
        waiting, time_limit = list(children), self._time_limit * _PATIENCE.get(name, 1)
        try:
            answer = self._supervisor.wait_for(lambda: _first_failure_or_last(waiting), time_limit)
        except TimeoutError as error:
            answer = Answer("timeout", str(error))
        if answer.architectures is not None and not self.architectures:
            self.architectures = answer.architectures
        gpu = gpus[0] if len(gpus) == 1 and self.architectures else None
        return ProbeResult(name, gpu, answer.result, answer.detail)


def _next_answer(child: Child) -> Answer | None:
    """None while the current probe runs."""
    status = child.status()
    if (answer := cast(Answer | None, child.receive())) or status is None:
        return answer
    printed = child.output(before.log_size if (before := child.last_told()) else 0)
    telling = list(filter(_TELLING.search, printed.splitlines()))
    return Answer("crash", ": ".join([_ending(status), *map(one_line, telling[-1:])]))


def _first_failure_or_last(waiting: list[Child]) -> Answer | None:
    """Takes those that have answered off the list."""
    answers = {child: answer for child in waiting if (answer := _next_answer(child))}
    waiting[:] = [child for child in waiting if child not in answers]
    # A crash comes first: the other ranks' errors follow from it.
    ranked = sorted(answers.values(), key=lambda answer: (answer.result != "crash", answer.result == "pass"))
    return next((answer for answer in ranked if answer.result != "pass" or not waiting), None)


def _ending(status: int) -> str:
    if -status in set(signal.Signals):
        return f"killed by {signal.Signals(-status).name}"
    return f"it ended with status {status:#x}" if status > 255 else f"it ended with status {status}"  # 0xc0000005
