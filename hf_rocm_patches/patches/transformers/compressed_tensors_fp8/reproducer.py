"""transformers gives a compressed-tensors checkpoint an e4m3fn kernel on a GPU that cannot run it."""

import os
import tempfile
from typing import Any

from hf_rocm_patches.hardware import Fp8
from hf_rocm_patches.testing import BELOW_TRANSFORMERS, Reproducer
from hf_rocm_patches.testing.llama import tiny_llama
from hf_rocm_patches.testing.low_precision import (
    affected_gpu,
    as_if_on_gpu,
    require_close,
    run_chosen_kernel,
    unless_fp8_matmul,
)

_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
_QUANTIZATION = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "quantization_status": "compressed",
    "ignore": ["lm_head"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {**_FP8, "strategy": "channel"},
            "input_activations": {**_FP8, "strategy": "token", "dynamic": True},
        }
    },
}


def save_fp8_llama(folder: str) -> Any:
    """Returns the model as it was before quantization."""
    import torch
    from safetensors.torch import save_file
    from transformers import LlamaConfig

    model = tiny_llama(hidden_size=32).to(torch.bfloat16)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scale = tensors[f"{name}_scale"] = tensors[name].abs().amax(dim=1, keepdim=True) / 448
        tensors[name] = (tensors[name] / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    save_file(tensors, os.path.join(folder, "model.safetensors"), metadata={"format": "pt"})
    LlamaConfig.from_dict({**model.config.to_dict(), "quantization_config": _QUANTIZATION}).save_pretrained(folder)
    return model


def load(folder: str, *, optimized: bool) -> Any:
    import torch
    from transformers import CompressedTensorsConfig, LlamaForCausalLM

    options = CompressedTensorsConfig(use_optimized_inference=optimized)
    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, quantization_config=options)


def logits_unless_fp8_matmul(model: Any) -> Any:
    """For a model that is on the GPU, or else is to pass for that."""
    import torch

    tokens = torch.arange(16, device=model.device)[None]
    output = unless_fp8_matmul(model, tokens if tokens.is_cuda else as_if_on_gpu(tokens))
    return output and output.logits


def run() -> str:
    imports = ["transformers.models.llama.modeling_llama", "compressed_tensors"]
    gpu = affected_gpu(lambda gpu: gpu.fp8 is not Fp8.OCP, else_fake="gfx90a", imports=imports)
    import torch

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        reference = save_fp8_llama(folder).to(gpu.device)
        model = load(folder, optimized=True).to(gpu.device)
        tokens = torch.arange(16, device=gpu.device)[None]
        with torch.no_grad():
            expected, decision = reference(tokens).logits, "the model reached for the e4m3fn kernel"
            if (logits := logits_unless_fp8_matmul(model)) is None:
                return run_chosen_kernel(decision, gpu, lambda: model(tokens).logits, expected)
            require_close(logits, expected)
    return f"on {gpu.name} the checkpoint runs without the e4m3fn kernel"


REPRODUCER = Reproducer(run=run, requires=("compressed-tensors",), preload=BELOW_TRANSFORMERS, side_by_side=True)
