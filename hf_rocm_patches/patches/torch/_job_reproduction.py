"""Running a job in a new process, since these patches act as torch is imported."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.hardware.masks import CUDA, HIP, ROCR
from hf_rocm_patches.hardware.overrides import OVERRIDE
from hf_rocm_patches.hardware.sysroot import SYSROOT
from hf_rocm_patches.testing import CannotRun, simulated
from hf_rocm_patches.testing.simulation import write_rocm_torch
from hf_rocm_patches.testing.sysfs import write_machine

_CHOICES = (ROCR, HIP, CUDA, OVERRIDE, "HSA_NO_SCRATCH", "PYTHONFAULTHANDLER", "HF_ROCM_PATCHES_SAID")


def made_up_machine(gpus: Sequence[str], *, kernels: Sequence[str] = (), rocm: str = "7.1.0") -> dict[str, str]:
    """The variables that give a job these GPUs, and a ROCm build of the installed torch with these kernels."""
    folder, build = Path(tempfile.mkdtemp(dir=".")).resolve(), torch_build()
    write_machine(folder / "root", gpus)
    write_rocm_torch(folder, rocm=rocm)
    for name in kernels:
        (folder / f"amd_torch_device_{name}-{build and build.version}.dist-info").mkdir()
    simulated.extend(["a ROCm build", *gpus])
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {SYSROOT: str(folder / "root"), "PYTHONPATH": path}


def run_job(code: str, **variables: str) -> "subprocess.CompletedProcess[str]":
    if sys.platform != "linux":
        raise CannotRun("the patch is for Linux")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_CHOICES)} | variables
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def output_of(code: str, **variables: str) -> str:
    job = run_job(code, **variables)
    if job.returncode:
        raise RuntimeError(f"the job ended with status {job.returncode}: {job.stderr.strip()[-500:]}")
    return job.stdout.strip()
