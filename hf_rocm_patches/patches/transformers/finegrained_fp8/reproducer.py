"""transformers gives an FP8 checkpoint to Triton's kernels on a GPU for which they do not compile."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from hf_rocm_patches.engine import swapped
from hf_rocm_patches.hardware import ARCHITECTURES, Architecture
from hf_rocm_patches.patches.transformers._triton_fp8 import why_not_compiled
from hf_rocm_patches.testing import TORCH, BugReproduced, CannotRun, Reproducer, bug_raises, tiny_llama
from hf_rocm_patches.testing.low_precision import affected_gpu, require_close

BLOCK = 32
# By release of transformers, what it calls first on the way to Triton.
_WAYS_TO_TRITON = (
    *("act_quant", "_get_triton_kernel", "_load_triton_kernel"),
    *("_load_finegrained_fp8_kernel", "load_finegrained_fp8_kernel"),
)


def save_fp8_llama(folder: str) -> Any:
    """Returns the model as it was before quantization."""
    import torch
    from safetensors.torch import save_file

    model = tiny_llama(hidden_size=BLOCK, intermediate_size=BLOCK).to(torch.bfloat16)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scale = tensors[f"{name}_scale_inv"] = tensors[name].float().abs().max().view(1, 1) / 448
        tensors[name] = (tensors[name] / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    save_file(tensors, os.path.join(folder, "model.safetensors"), metadata={"format": "pt"})
    quantization = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
    model.config.from_dict({**model.config.to_dict(), "quantization_config": quantization}).save_pretrained(folder)
    return model


def load(folder: str, device: str = "cpu", **options: Any) -> Any:
    import torch
    from transformers import LlamaForCausalLM

    return LlamaForCausalLM.from_pretrained(folder, torch_dtype=torch.bfloat16, device_map=device, **options)


def is_affected(architecture: Architecture) -> bool:
    return why_not_compiled(architecture, multiplies=True) is not None


@contextmanager
def triton_forbidden() -> Iterator[None]:
    """Stop short of the kernels, which need a real GPU."""
    import torch
    from transformers.integrations import finegrained_fp8

    def stop(*_: Any, **__: Any) -> NoReturn:
        raise BugReproduced(
            'an FP8 layer goes on to its kernel, where Triton 3.4 would raise "type fp8e4nv not supported in this '
            "architecture. The supported fp8 dtypes are ('fp8e5',)\""
        )

    with ExitStack() as stack:
        for name in set(_WAYS_TO_TRITON) & set(vars(finegrained_fp8)):
            stack.enter_context(swapped(finegrained_fp8, name, stop))
        # Through 5.3 the layer first makes its input's device the current one.
        stack.enter_context(swapped(finegrained_fp8, "is_torch_accelerator_available", lambda: False))
        stack.enter_context(swapped(torch.cuda, "device", stop))
        yield


def run() -> str:
    candidates = [name for name in ("gfx90a", "gfx1030", "gfx900") if is_affected(ARCHITECTURES[name])]
    if not candidates:
        raise CannotRun("this Triton is not known to fail for any GPU")
    gpu = affected_gpu(is_affected, else_fake=candidates[0])
    import torch

    reference = save_fp8_llama(".").to(gpu.device)
    try:
        model = load(".", gpu.device)
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise CannotRun("this release of transformers needs Triton even to load an FP8 model") from error
    tokens = torch.arange(16, device=gpu.device)[None]
    real_failure = bug_raises(Exception, "fp8e4nv|PassManager::run failed|triton", observed="failure")
    with torch.no_grad(), triton_forbidden() if gpu.device == "cpu" else real_failure:
        logits = model(tokens).logits
    require_close(logits, reference(tokens).logits)
    return f"on {gpu.name} the checkpoint runs"


REPRODUCER = Reproducer(run=run, requires=("accelerate",), preload=TORCH, side_by_side=True)
