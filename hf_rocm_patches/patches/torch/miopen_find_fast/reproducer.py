"""Imports torch in a new process, and looks at the mode that MIOpen would read there."""

from hf_rocm_patches.patches.torch._miopen_reproduction import variables_after_import
from hf_rocm_patches.patches.torch.miopen_find_fast import FIND_MODE
from hf_rocm_patches.testing import BugReproduced, Reproducer


def run() -> str:
    if variables_after_import(convolve_with=FIND_MODE).get(FIND_MODE) != "FAST":
        raise BugReproduced("MIOpen is left to time its kernels for each new shape")
    return f"MIOpen has {FIND_MODE}=FAST"


REPRODUCER = Reproducer(run=run, side_by_side=True)
