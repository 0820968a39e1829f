"""Sees whether a rank on gfx90a would start HIP with the variable. It does not time a collective."""

from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, output_of
from hf_rocm_patches.testing import BugReproduced, Reproducer

ASK = "import os, torch; print(os.environ.get('HSA_NO_SCRATCH_RECLAIM'))"


def run() -> str:
    if output_of(ASK, RANK="0", WORLD_SIZE="2", **made_up_machine(["gfx90a"] * 2, rocm="7.13.0")) != "1":
        raise BugReproduced("the runtime will take back scratch memory after each collective")
    return "the runtime will keep scratch memory"


REPRODUCER = Reproducer(run=run, side_by_side=True)
