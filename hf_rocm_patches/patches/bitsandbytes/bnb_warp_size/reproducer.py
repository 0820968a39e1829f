"""Without rocminfo, bitsandbytes refuses on a Radeon the block size of nearly every 4-bit checkpoint."""

import os

from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu
from hf_rocm_patches.testing import TORCH, CannotRun, Reproducer, bug_raises, simulated
from hf_rocm_patches.testing.low_precision import affected_gpu


def quantize(blocksize: int, device: str = "cpu") -> None:
    """With the GPU backend, wherever the tensor is."""
    import torch

    gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    values = torch.zeros(256, device=device)
    torch.ops.bitsandbytes.quantize_4bit.default.redispatch(gpu, values, blocksize, "nf4", torch.uint8)


def run() -> str:
    gpu = affected_gpu(lambda gpu: gpu.is_rdna, else_fake="gfx1100")
    folders = os.environ.get("PATH", "").split(os.pathsep)
    kept = [folder for folder in folders if not os.path.exists(os.path.join(folder, "rocminfo"))]
    if kept != folders:
        os.environ["PATH"] = os.pathsep.join(kept)
        simulated.append("a machine without rocminfo")
    if gpu.device != "cpu":
        import bitsandbytes  # noqa: F401 - it registers the operator
    elif import_on_fake_gpu() is None:
        raise CannotRun("this build of bitsandbytes has no library for the simulated ROCm release")
    with bug_raises(RuntimeError, "Expected cond to be True", observed="failure"):
        quantize(64, gpu.device)
    return f"on {gpu.name} without rocminfo, a block size of 64 is accepted"


REPRODUCER = Reproducer(run=run, alongside=("bnb-rocm-library",), preload=TORCH, side_by_side=True)
