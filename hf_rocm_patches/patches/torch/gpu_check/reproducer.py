"""Asks for the GPU under an override of another generation. Nothing is run on it, which could hang the driver."""

from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, run_job
from hf_rocm_patches.testing import BugReproduced, Reproducer


def run() -> str:
    job = run_job("import torch", HSA_OVERRIDE_GFX_VERSION="10.3.0", **made_up_machine(["gfx1100"]))
    job.check_returncode()
    if "unset HSA_OVERRIDE_GFX_VERSION" not in job.stderr.splitlines():
        raise BugReproduced("nothing says that a gfx1100 is about to get RDNA2's code")
    return "the job is warned, and given the remedy"


REPRODUCER = Reproducer(run=run, side_by_side=True)
