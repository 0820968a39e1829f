"""On a GPU, compares a product of one row with dequantize and linear. Without one, sees what a gfx942 would get."""

from typing import Any

from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu, on_the_gpu_backend
from hf_rocm_patches.testing import TORCH, BugReproduced, CannotRun, Reproducer, claim_gpu, relative_error
from hf_rocm_patches.testing.low_precision import affected_gpu

TOLERANCE = 0.05  # Both sides use the same quantized weight, so only rounding parts them.


def error_of_one_row(device: str, kind: str = "nf4") -> Any:
    import torch
    from bitsandbytes import functional

    inputs, weight = (torch.randn(rows, 512).to(device, torch.bfloat16) for rows in (1, 256))
    packed, state = functional.quantize_4bit(weight, quant_type=kind)
    expected = torch.nn.functional.linear(inputs, functional.dequantize_4bit(packed, state))
    product = functional.gemv_4bit(inputs, packed.t(), out=torch.zeros_like(expected), state=state)
    return relative_error(product, expected)


def run() -> str:
    gpu = affected_gpu(lambda gpu: gpu.capability[0] == 9, else_fake="gfx942")
    if gpu.device != "cpu":
        claim_gpu()
        if (error := error_of_one_row(gpu.device)) > TOLERANCE:
            raise BugReproduced(f"one row by a 4-bit weight is {error:.0%} off", observed="failure")
        return f"on {gpu.name}, one row by a 4-bit weight is within {error:.2%} of dequantize and linear"
    if import_on_fake_gpu() is None:
        raise CannotRun("this build of bitsandbytes has no library for the simulated ROCm release")
    with on_the_gpu_backend() as launched:
        error_of_one_row("cpu")
    if any("inference_naive" in kernel for kernel in launched):
        raise BugReproduced("decoding launches the kernel that counts on warps of 32", observed="decision")
    return "decoding dequantizes the weight"


REPRODUCER = Reproducer(run=run, alongside=("bnb-rocm-library",), preload=TORCH, side_by_side=True)
