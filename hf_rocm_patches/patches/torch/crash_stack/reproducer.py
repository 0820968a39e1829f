"""Aborts in native code, as the ROCm runtime does at a GPU's fault."""

import signal

from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, run_job
from hf_rocm_patches.testing import BugReproduced, Reproducer

JOB = """
import os, resource, torch
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def training_step():
    os.abort()
training_step()
"""


def run() -> str:
    job = run_job(JOB, **({} if is_rocm_available() else made_up_machine([])))
    if job.returncode != -signal.SIGABRT:
        raise AssertionError(f"the job ended with status {job.returncode}: {job.stderr[-300:]}")
    if "in training_step" not in job.stderr:
        raise BugReproduced("the job aborted, and its log does not say where")
    return "the job aborted, and its log names the function"


REPRODUCER = Reproducer(run=run, side_by_side=True)
