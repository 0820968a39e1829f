"""Running a patch's reproducer in a child process, with that patch on or off."""

import contextlib
import importlib
import os
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from hf_rocm_patches.engine import Evidence, Patch, ids
from hf_rocm_patches.engine.activation import activating_environment
from hf_rocm_patches.engine.declaration import Unloadable
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.processes import Child, Supervisor
from hf_rocm_patches.testing import Reproducer
from hf_rocm_patches.testing.reproducer import Sighting
from hf_rocm_patches.testing.supervision import GPU_GRANTED, GPU_WANTED, RUN_FOLDER
from hf_rocm_patches.verification.capacity import torch_may_find_a_gpu
from hf_rocm_patches.verification.child import reproduce, share_imports

TIME_LIMIT = 300.0
Observed = Sighting | Literal["nothing"]
_STANDS_FOR: dict[Evidence, Sighting] = {
    Evidence.REPRODUCED: "failure",
    Evidence.SIMULATED: "decision",
    Evidence.REPORTED: "workaround",
}


@dataclass(frozen=True)
class Run:
    outcome: Literal["pass", "fail", "skip", "error"]
    detail: str
    simulated: tuple[str, ...] = ()
    output: str = ""
    observed: Observed = "nothing"
    """What made it fail."""
    fault_absent: bool = False
    """It passed through the step that is reported to fail."""


def reproducer_of(patch: Patch) -> Reproducer | None:
    if isinstance(patch, Unloadable):
        raise ImportError(patch.cause)
    return importlib.import_module(patch.reproducer).REPRODUCER if patch.reproducer else None


def run_reproducer(
    patch: Patch, *, patched: bool, time_limit: float = TIME_LIMIT, environment: Mapping[str, str] = os.environ
) -> Run:
    """One run, in a new interpreter."""
    with Runner(time_limit=time_limit, environment=environment, share_imports=False) as runner:
        return runner.run(patch, patched=patched)


class Runner(Supervisor):
    """Runs in one environment, from any number of threads. They share their imports, and take turns on the GPUs."""

    def __init__(
        self, *, time_limit: float = TIME_LIMIT, environment: Mapping[str, str] = os.environ, share_imports: bool = True
    ) -> None:
        super().__init__()
        self._time_limit = time_limit
        self._environment = _child_environment(environment)
        self._share_imports = share_imports and sys.platform == "linux"
        self._servers: dict[tuple[str, ...], Child] = {}
        self._starting_server = threading.Lock()
        self._gpu = threading.Lock() if torch_may_find_a_gpu() else None

    def run(self, patch: Patch, *, patched: bool) -> Run:
        """The patched run forces the patch on an untested release, but respects HF_ROCM_PATCHES_DISABLE."""
        reproducer = reproducer_of(patch)
        if reproducer is None:
            return Run("skip", "it has no reproducer")
        variables = _patch_variables({*reproducer.alongside, *([patch.id] if patched else [])})
        with contextlib.ExitStack() as gpu_turn, self.new_child() as child:  # The processes go before the GPUs do.
            if not reproducer.side_by_side:
                self.wait_for(lambda: self._grant_gpu(child, gpu_turn) or None)
            variables[RUN_FOLDER] = str(child.folder)
            try:
                server = self._server_for(reproducer.preload, child)
                job = {"module": patch.reproducer, "is_fork": bool(server)}
                child.start(reproduce, job, variables if server else self._environment | variables, server)
                status = self._wait(child, gpu_turn)
            except TimeoutError:
                status = None
            return replace(self._outcome(patch, child, status), output=child.output())

    def _server_for(self, preload: tuple[str, ...], child: Child) -> Child | None:
        """None where the imports fail or cannot be shared."""
        if not (preload and self._share_imports):
            return None
        with self._starting_server:
            if (server := self._servers.get(preload)) is None:
                server = self._servers[preload] = self.new_child()
                server.start(share_imports, preload, self._environment | {"HF_ROCM_PATCHES": "1"})
        self.wait_for(lambda: server.last_told() or server.status(), self._time_limit)
        if server.status() is None:
            return server
        child.log.write_bytes(f"This run shares no imports: {''.join(server.output().splitlines()[-1:])}\n".encode())
        return None

    def _wait(self, child: Child, gpu_turn: contextlib.ExitStack) -> int:
        used, last = 0.0, time.monotonic()

        def status() -> int | None:
            nonlocal used, last
            is_waiting = (child.folder / GPU_WANTED).exists() and not self._grant_gpu(child, gpu_turn)
            now = time.monotonic()
            used, last = used + (0 if is_waiting else now - last), now
            if used > self._time_limit:
                raise TimeoutError
            return child.status()

        return self.wait_for(status)

    def _grant_gpu(self, child: Child, gpu_turn: contextlib.ExitStack) -> bool:
        if not (child.folder / GPU_GRANTED).exists():
            if self._gpu:
                if not self._gpu.acquire(blocking=False):
                    return False
                gpu_turn.callback(self._gpu.release)
            (child.folder / GPU_GRANTED).touch()
        return True

    def _outcome(self, patch: Patch, child: Child, status: int | None) -> Run:
        told = child.last_told()
        if isinstance(told, dict):
            run = Run(**told)
            return replace(run, observed=run.observed or _STANDS_FOR[patch.evidence])
        if told and (crash := told.crash(status)):
            return Run("fail", crash, told.simulated, observed="failure")
        if status is None:
            return Run("error", f"it did not finish within {self._time_limit:g} s")
        return Run("error", f"it died with status {status}")


def _child_environment(environment: Mapping[str, str]) -> dict[str, str]:
    # Absolute, since the child runs in another folder.
    python_path = [os.path.abspath(entry) for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]
    child_environment = {
        "OMP_NUM_THREADS": "1",
        **activating_environment({**environment, "PYTHONPATH": os.pathsep.join(python_path)}),
        "HF_HUB_OFFLINE": "1",
    }
    child_environment.pop("HF_ROCM_PATCHES_SYSROOT", None)  # A reproducer runs here, not on a captured node.
    return child_environment


def _patch_variables(wanted: set[str]) -> dict[str, str]:
    left_out = (set(registry().patches) - wanted) | ids.listed_in(ids.DISABLE, registry().patches)
    return {"HF_ROCM_PATCHES": "1" if wanted else "0", ids.ENABLE: ",".join(wanted), ids.DISABLE: ",".join(left_out)}
