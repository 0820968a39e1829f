"""Makes an Accelerator beside a Radeon that this torch cannot use."""

import io
import logging

from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.testing import TORCH, BugReproduced, CannotRun, Reproducer, fake_sysfs, simulated


def run() -> str:
    import torch

    if is_rocm_available():
        torch.version.hip = None
        simulated.append("a CPU build")
    torch.cuda.is_available = lambda: False
    fake_sysfs(["gfx1100"])
    simulated.append("gfx1100")
    from accelerate import Accelerator

    logging.getLogger().addHandler(logging.StreamHandler(said := io.StringIO()))
    if (device := Accelerator().device).type != "cpu":
        raise CannotRun(f"accelerate takes {device}")
    if "runs on the CPU" not in said.getvalue():
        raise BugReproduced("accelerate takes the CPU without a word")
    return "accelerate takes the CPU, and the job is told why"


REPRODUCER = Reproducer(run=run, preload=TORCH, side_by_side=True)
