"""Running a function on several ranks of this machine. They are forked, so that libraries are imported once."""

import datetime
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from hf_rocm_patches.hardware import is_rocm_available, visible_gpus
from hf_rocm_patches.hardware.architectures import is_integrated
from hf_rocm_patches.processes import Supervisor, tell
from hf_rocm_patches.testing.reproducer import BugReproduced, CannotRun
from hf_rocm_patches.testing.supervision import Suspicion, claim_gpu

T = TypeVar("T")


def run_ranks(function: Callable[[int], T], count: int, *, backend: str = "gloo", timeout: float = 120) -> list[T]:
    """Call `function(rank)` in a process group of `count` ranks, and return the results by rank.

    The first exception ends the other ranks and is raised here. The caller must not have started CUDA or HIP.
    """
    import torch.distributed as dist

    if not dist.is_available():
        raise CannotRun("this torch has no torch.distributed")
    if backend == "nccl":
        if not dist.is_nccl_available():
            raise CannotRun("this torch has no NCCL")
        claim_gpu()

    def on_rank(rank: int) -> T:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
        os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        limit = datetime.timedelta(seconds=timeout)
        dist.init_process_group(backend, f"file://{folder}/store", limit, world_size=count, rank=rank)
        return function(rank)

    with tempfile.TemporaryDirectory() as folder:
        return _in_forks(on_rank, count, timeout)


def real_gpu_count() -> int:
    """How many of this machine's GPUs can hold a rank."""
    return len(_rank_gpus_seen_by_a_child())


def nccl_gpus() -> list[int]:
    """torch's index of each GPU that can hold an NCCL rank of `run_ranks`. None of them where torch has no NCCL."""
    import torch.distributed as dist

    usable = hasattr(os, "fork") and dist.is_available() and dist.is_nccl_available()
    return _rank_gpus_seen_by_a_child() if usable else []


def rank_gpus() -> list[int]:
    """torch's index of each GPU that can hold a rank. An integrated one does only where it is alone. Starts HIP."""
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = [getattr(torch.cuda.get_device_properties(index), "gcnArchName", "") for index in range(count)]
    # Under HSA_OVERRIDE_GFX_VERSION, torch gives an integrated GPU the name of the discrete one.
    if is_rocm_available() and len(listed := visible_gpus() or []) == count:
        names = [gpu.native_arch or name for gpu, name in zip(listed, names, strict=True)]
    discrete = [index for index, name in enumerate(names) if not is_integrated(name.partition(":")[0])]
    return discrete or list(range(count))[:1]


def _rank_gpus_seen_by_a_child() -> list[int]:
    """So that this process can still fork ranks that use the GPUs."""
    import torch  # noqa: F401 - once, before the fork

    return _in_forks(lambda _: rank_gpus(), 1, 120)[0]


def _in_forks(function: Callable[[int], T], count: int, timeout: float) -> list[T]:
    if not hasattr(os, "fork"):
        raise CannotRun("this system cannot fork")

    def all_results() -> list[T] | None:
        results = []
        for index, child in enumerate(children):
            status, told = child.status(), child.last_told()
            if isinstance(told, dict) and "error" in told:
                raise told["error"] from ChildProcessError(f"on rank {index}:\n{told['trace']}")
            if isinstance(told, dict):
                results.append(told["result"])
            elif status is not None:
                raise ChildProcessError(f"rank {index} died")
        return results if len(results) == count else None

    with Supervisor() as supervisor:
        children = [supervisor.new_child() for _ in range(count)]
        for index, child in enumerate(children):
            child.fork(partial(_report, function, index))
        try:
            return supervisor.wait_for(all_results, timeout + 10)
        except Exception as error:
            for child in children:  # A crash outranks the errors that it caused on the others.
                child.end()
                if isinstance(told := child.last_told(), Suspicion) and (crash := told.crash(child.status())):
                    raise BugReproduced(crash, observed="failure") from error
            raise


def _report(function: Callable[[int], object], index: int) -> None:
    try:
        tell({"result": function(index)})
    except BaseException as error:  # noqa: BLE001 - raised again in the parent
        tell({"error": error, "trace": traceback.format_exc()})
    while True:  # Until it is ended: a rank that left early would break the others' last collective.
        signal.pause()
