"""Taking a reproducer down its branch for a real GPU, with the CPU doing that GPU's work."""

import os
from pathlib import Path

from hf_rocm_patches.processes import LOG
from hf_rocm_patches.testing import BugReproduced, FaultAbsent, fake_gpu, fake_rocm_build, simulated, supervision
from hf_rocm_patches.testing.supervision import GPU_GRANTED, GPU_WANTED, RUN_FOLDER


def pass_for_real(architecture, **build):
    """The current folder becomes the run's, in which the GPU is granted from the start."""
    import torch

    class CpuAsGpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            def on_cpu(value):
                return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

            if function is torch.device:
                return function(*args, **kwargs or {})
            if function is torch.Tensor.cuda:
                return args[0]
            return function(*map(on_cpu, args), **{name: on_cpu(value) for name, value in (kwargs or {}).items()})

    fake_rocm_build(**build)
    fake_gpu(architecture)
    vars(torch._C).setdefault("_cuda_getCurrentRawStream", lambda _: 0)
    simulated.clear()
    CpuAsGpu().__enter__()
    os.environ[RUN_FOLDER] = os.getcwd()
    Path(LOG).touch(), Path(GPU_GRANTED).touch()


def suspected_step():
    """The name of the step that a crash would now be laid to. It must hold the GPU."""
    assert Path(GPU_WANTED).exists()
    return supervision._suspicions[-1].step


def verdict_of(run):
    try:
        return "fault absent" if isinstance(run(), FaultAbsent) else "pass"
    except BugReproduced as error:
        return error.observed
    finally:
        assert simulated == []
