"""accelerate converts a model to FP8 on a GPU that has none."""

from typing import Any

from hf_rocm_patches.testing import TORCH, Reproducer
from hf_rocm_patches.testing.low_precision import affected_gpu, run_chosen_kernel


def three_linears() -> Any:
    """accelerate never converts the first or the last."""
    import torch

    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(3)))


def offer_the_faked_gpu() -> None:
    """So that accelerate takes it for its device. Nothing can be placed there."""
    import torch

    torch.cuda.set_device = lambda _device: None
    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")


def run() -> str:
    gpu = affected_gpu(lambda gpu: gpu.fp8 is None, else_fake="gfx90a", imports=["accelerate", "torchao.float8"])
    import torch
    from accelerate import Accelerator
    from accelerate.utils import AORecipeKwargs, has_ao_layers

    if not (is_real := gpu.device == "cuda"):
        offer_the_faked_gpu()
    accelerator = Accelerator(mixed_precision="fp8", device_placement=is_real, kwargs_handlers=[AORecipeKwargs()])
    model = accelerator.prepare(three_linears())
    inputs = torch.randn(16, 16)
    expected, inputs = three_linears()(inputs), inputs.to(gpu.device)
    if has_ao_layers(model):
        return run_chosen_kernel("prepare built Float8Linear", gpu, lambda: model(inputs), expected)
    accelerator.backward(model(inputs).mean())
    return f"on {gpu.name} accelerate trains plain linears in {accelerator.mixed_precision}"


REPRODUCER = Reproducer(run=run, requires=("torchao",), preload=TORCH, side_by_side=True)
