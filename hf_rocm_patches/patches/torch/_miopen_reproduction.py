"""Which variables MIOpen would get in a new process."""

import json
import os
import subprocess
import sys
from pathlib import Path

from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.hardware.miopen import UNDER_HOME, USER_DB
from hf_rocm_patches.testing import BugReproduced, CannotRun, claim_gpu, real_amd_gpu, simulated
from hf_rocm_patches.testing.simulation import write_rocm_torch

# The patches act as torch is imported, which is too early for this process to fake anything.
JOB = """
import json, os, sys, torch
if sys.argv[1] in os.environ:
    torch.nn.Conv2d(3, 8, 3).cuda()(torch.ones(1, 3, 16, 16, device="cuda")).sum().item()
print(json.dumps(dict(os.environ)))
"""


def variables_after_import(convolve_with: str, **variables: str) -> dict[str, str]:
    """On an AMD GPU the process also runs a convolution, if the variable `convolve_with` has been set."""
    if sys.platform != "linux":
        raise CannotRun("the reproducer is for Linux")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MIOPEN_")} | variables
    has_gpu = is_rocm_available() and real_amd_gpu() is not None
    if not is_rocm_available():
        entries = [str(write_rocm_torch(Path("rocm").resolve())), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, entries))
        simulated.append("a ROCm build")
    if has_gpu:
        claim_gpu()
    command = [sys.executable, "-c", JOB, convolve_with if has_gpu else ""]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def folders_are_moved_from(home: str, **variables: str) -> str:
    seen = variables_after_import(USER_DB, HOME=home, **variables)
    for variable, default in UNDER_HOME.items():
        if variable not in seen:
            raise BugReproduced(f"MIOpen is left with ~/{default}", observed="workaround")
        if Path(seen[variable]).is_relative_to(home):
            raise AssertionError(f"{variable} is in the home")
        Path(seen[variable], "written").touch()
        Path(seen[variable], "written").unlink()
    return "MIOpen has writable folders outside the home"
