"""Sees which settings the allocator gets on RDNA4. The reported NaN needs a large model, and is not tried."""

from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, output_of
from hf_rocm_patches.testing import BugReproduced, Reproducer

ASK = """
import os, torch
parsed = getattr(torch._C, "_accelerator_getAllocatorSettings", None)
print(parsed() if parsed else os.environ["PYTORCH_CUDA_ALLOC_CONF"])
"""


def run() -> str:
    asked = "expandable_segments:True,max_split_size_mb:128"
    settings = output_of(ASK, PYTORCH_CUDA_ALLOC_CONF=asked, **made_up_machine(["gfx1201"]))
    if settings == asked:
        raise BugReproduced("the allocator has expandable_segments on gfx1201")
    if settings != "max_split_size_mb:128":
        raise AssertionError(f"the allocator's settings are {settings!r}")
    return "the allocator has the other settings alone"


REPRODUCER = Reproducer(run=run, side_by_side=True)
