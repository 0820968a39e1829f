"""The process that probes run in."""

import contextlib
import faulthandler
import os
import sys
from typing import Any

from hf_rocm_patches.doctor.probes.results import START, Answer, Unsupported, Wrong, one_line
from hf_rocm_patches.processes import serve_forks, tell


def probe(job: dict[str, Any]) -> None:
    sys.path[:] = job["path"]
    os.chdir(job["folder"])
    for name in (START, *job["ids"]):
        faulthandler.dump_traceback_later(job["lifetime"], exit=True)  # On Windows, nothing else ends an orphan.
        answer = _answer(name, job)
        tell(answer._replace(log_size=os.fstat(1).st_size))
        if answer.result == "error":
            return


def serve(path: list[str]) -> None:
    """Import torch once, for children that are forks of this process. That starts no GPU."""
    sys.path[:] = path
    with contextlib.suppress(Exception):  # Each child meets it again, and reports it.
        import torch.fx.experimental.symbolic_shapes  # noqa: F401 - the first backward pass imports this too
    serve_forks()


def _start(job: dict[str, Any]) -> Answer:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_properties(index) for index in range(count)]
    architectures = [gpu.gcnArchName.partition(":")[0] if torch.version.hip else None for gpu in gpus]
    job["device"] = f"cuda:{job['gpu']}" if gpus else "cpu"
    if gpus:
        torch.cuda.set_device(job["gpu"])
    # The references are small, and a job's share of the cores may be too.
    torch.set_num_threads(min(torch.get_num_threads(), 4))
    return Answer("pass", gpus[job["gpu"]].name if gpus else "", architectures)


def _answer(name: str, job: dict[str, Any]) -> Answer:
    try:
        if name == START:
            return _start(job)
        from hf_rocm_patches.doctor.probes.workloads import run_workload

        run_workload(name, job)
    except Unsupported as error:
        return Answer("skip", one_line(str(error)))
    except Wrong as error:
        return Answer("wrong", str(error))
    except Exception as error:  # noqa: BLE001 - whatever the libraries raise is the probe's result
        return Answer("error", one_line(f"{type(error).__name__}: {error}"))
    return Answer("pass", "")
