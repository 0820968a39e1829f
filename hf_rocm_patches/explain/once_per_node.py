"""Letting one of a job's failed processes speak for its node.

Any rank may be the only one to fail, so they cannot go by their numbers. Each adds a line to a file that is named after
their launcher, and the first line wins. A job of one process writes nothing.
"""

import contextlib
import hashlib
import os
import platform
import tempfile
import time

_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "PMI_RANK", "RANK")
# The variables in which Open MPI, HPE's PALS and Flux give the job and the rank.
_SCHEDULERS = {"PMIX_NAMESPACE": "PMIX_RANK", "PALS_APID": "PALS_RANKID", "FLUX_JOB_ID": "FLUX_TASK_RANK"}
_HEAD_START = 0.5
# What tells apart the jobs that one launcher starts.
_JOB = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID")
# Other users can write to that folder, and may have put a link or a pipe there.
_FLAGS = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def is_first_on_node(first_process: int) -> bool:
    """`first_process` is this process, or the one that it was forked from."""
    try:
        if os.path.exists(_record_of(_identity(os.getpid()))):  # A launcher fails after its ranks, and quotes them.
            return False
        launcher, rank = _place(first_process)
        if "TORCHELASTIC_RUN_ID" in os.environ and rank != "0":  # Often only rank 0 reaches the console.
            time.sleep(_HEAD_START)
        return launcher is None or _signs_first(_record_of(launcher), rank)
    except OSError:  # Better from every rank than from none.
        return True


def _place(first_process: int) -> tuple[str | None, str]:
    """Who started this process among others, and which of them it is."""
    variables = os.environ
    if variables.get("SLURM_STEP_NUM_TASKS", "1") != "1" and "TORCHELASTIC_RUN_ID" not in variables:
        step = [variables.get(f"SLURM_{name}") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT")]
        return str(step), variables.get("SLURM_PROCID", "")  # Each task may have its own wrapper script as a parent.
    for job, task in _SCHEDULERS.items():
        if job in variables and task in variables and "TORCHELASTIC_RUN_ID" not in variables:
            return f"{job} {variables[job]}", f"{variables[task]} {variables.get('LOCAL_RANK')}"
    if rank := next((variables[name] for name in _RANKS if variables.get(name, "").isdecimal()), None):
        return _identity(os.getppid()), rank
    return (None if os.getpid() == first_process else _identity(first_process)), str(os.getpid())


def _identity(process: int) -> str:
    """Its number and, since numbers come round again, when it started."""
    with contextlib.suppress(OSError), open(f"/proc/{process}/stat", "rb") as status:
        return f"{process} {status.read().rpartition(b')')[2].split()[19]!r}"
    return str(process)


def _record_of(launcher: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"hf_rocm_patches-hint-{_digest(platform.node(), launcher)}")


def _signs_first(record: str, rank: str) -> bool:
    """A rank that has signed before is in a later job, so its nth line competes with the others' nth."""
    job = _digest(*(os.environ.get(name, "") for name in _JOB))
    mine = f"{job} {rank}"
    with open(os.open(record, _FLAGS, 0o600), "r+b", buffering=0) as file:
        file.write(f"{mine}\n".encode())
        file.seek(0)
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.startswith(job)]
    own = [number for number, line in enumerate(lines) if line == mine]
    earlier = lines[: own[-1]]
    return all(earlier.count(line) < len(own) for line in earlier)


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
