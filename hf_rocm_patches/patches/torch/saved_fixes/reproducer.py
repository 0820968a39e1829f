"""Saves a fix for a made-up machine, in a folder of its own, and sees whether a later job has it."""

import os

from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, output_of
from hf_rocm_patches.testing import BugReproduced, Reproducer

SAVE = """
from hf_rocm_patches.problems.common.saved_fixes import Fix, save_fixes
save_fixes([Fix.found_here({"ROCBLAS_USE_HIPBLASLT": "0"}, ["matmul-bf16"])])
"""
ASK = "import os; os.environ.pop('ROCBLAS_USE_HIPBLASLT', 0); import torch; print(os.getenv('ROCBLAS_USE_HIPBLASLT'))"


def run() -> str:
    machine = {**made_up_machine(["gfx1201"]), "XDG_CONFIG_HOME": os.path.abspath("settings")}
    output_of(SAVE, **machine)
    if output_of(ASK, **machine) != "0":
        raise BugReproduced("a later job lacks the variable", observed="workaround")
    return "a later job has the variable"


REPRODUCER = Reproducer(run=run, side_by_side=True)
