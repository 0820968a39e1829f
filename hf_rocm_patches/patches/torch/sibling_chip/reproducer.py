"""Multiplies on a chip that torch has no kernels for. Without one, it sees which name HIP would be given."""

from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.hardware.kernels import built_architectures
from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, output_of, run_job
from hf_rocm_patches.testing import BugReproduced, FaultAbsent, Reproducer, claim_gpu

PRODUCT = """
import os, torch
print(os.environ.get("HSA_OVERRIDE_GFX_VERSION"))
ones = torch.ones(64, 64, device="cuda")
assert (ones @ ones).sum().item() == 64**3
"""
ASK = "import os, torch; print(os.environ.get('HSA_OVERRIDE_GFX_VERSION'))"


def run() -> str:
    names, built = {str(gpu.native_arch) for gpu in visible_gpus() or ()}, built_architectures() or frozenset()
    if names and all(name.startswith("gfx103") for name in names) and "gfx1030" in built and not names & built:
        return on_the_real_gpu()
    if output_of(ASK, **made_up_machine(["gfx1031"], kernels=["gfx1030", "gfx1100"])) != "10.3.0":
        raise BugReproduced("HIP will look for gfx1031's kernels, which torch lacks", observed="workaround")
    return "HIP will take the gfx1031 for a gfx1030"


def on_the_real_gpu() -> str:
    claim_gpu()
    job = run_job(PRODUCT)
    if job.returncode:
        raise BugReproduced(f"a product ended with status {job.returncode}: {job.stderr[-300:]}", observed="failure")
    return "a product is right with gfx1030's kernels" if "10.3.0" in job.stdout else FaultAbsent("a product is right")


REPRODUCER = Reproducer(run=run, side_by_side=True)
