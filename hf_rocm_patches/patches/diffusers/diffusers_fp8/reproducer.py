"""diffusers multiplies a BFL checkpoint's weights in e4m3fn on a GPU that cannot."""

from typing import Any

from hf_rocm_patches.hardware import Fp8
from hf_rocm_patches.testing import BELOW_TRANSFORMERS, Reproducer
from hf_rocm_patches.testing.low_precision import (
    affected_gpu,
    as_if_on_gpu,
    require_close,
    run_chosen_kernel,
    unless_fp8_matmul,
)


def fp8_layer_and_reference(*, bias: bool = True) -> tuple[Any, Any]:
    import torch
    from diffusers.quantizers.bfl.utils import BFLFP8RLinear, quantize_fp8r

    torch.manual_seed(0)
    reference = torch.nn.Linear(32, 16, bias, dtype=torch.bfloat16).requires_grad_(False)
    layer = BFLFP8RLinear(32, 16, bias, compute_dtype=torch.bfloat16)
    weight, scale = quantize_fp8r(reference.weight)
    layer.load_state_dict({**reference.state_dict(), "weight": weight, "weight_scale": scale}, assign=True)
    return layer.requires_grad_(False), reference


def run() -> str:
    gpu = affected_gpu(
        lambda gpu: gpu.fp8 is not Fp8.OCP, else_fake="gfx90a", imports=["diffusers.quantizers.bfl.utils"]
    )
    import torch

    layer, reference = (module.to(gpu.device) for module in fp8_layer_and_reference())
    inputs = torch.randn(16, 32, dtype=torch.bfloat16, device=gpu.device)
    output = unless_fp8_matmul(layer, inputs if inputs.is_cuda else as_if_on_gpu(inputs))
    if output is None:
        decision = "BFLFP8RLinear called torch._scaled_mm with e4m3fn"
        return run_chosen_kernel(decision, gpu, lambda: layer(inputs), reference(inputs))
    require_close(output, reference(inputs))
    return f"on {gpu.name} the layer runs on its dequantized weight"


REPRODUCER = Reproducer(run=run, preload=BELOW_TRANSFORMERS, side_by_side=True)
