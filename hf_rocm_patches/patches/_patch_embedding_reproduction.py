"""Which convolutions a layer, such as a tiny Qwen2-VL's patch embedding, hands to the GPU's library."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hf_rocm_patches.testing import BugReproduced, claim_gpu, relative_error, suspect_step
from hf_rocm_patches.testing.gpu_tensors import pretend_gpu_tensors
from hf_rocm_patches.testing.low_precision import affected_gpu

PATCH_VALUES = 3 * 2 * 14 * 14


def any_amd_gpu() -> bool:
    """Whether it is a real one. Call it before the libraries are imported."""
    imports = ["transformers.models.qwen2_vl.modeling_qwen2_vl"]
    return affected_gpu(lambda _: True, else_fake="gfx1100", imports=imports).device == "cuda"


def tiny_qwen2_vl(*, real_width: bool = False) -> Any:
    """The same weights each time, on the CPU. MIOpen chooses its kernel by the width of the embedding."""
    import torch
    from transformers import Qwen2VLConfig, Qwen2VLModel

    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 1}
    text = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, **heads}
    vision = {"depth": 1, "embed_dim": 1280 if real_width else 16, "hidden_size": 16, "num_heads": 2}
    torch.manual_seed(0)
    return Qwen2VLModel(Qwen2VLConfig(text_config=text, vision_config=vision))


@contextmanager
def convolutions() -> Iterator[list[tuple[int, ...]]]:
    """The shape of the input of each of those that run inside the block, forward and backward."""
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if "conv" in operator.__name__:
                seen.append(tuple(args[0].shape))
            return operator(*args, **kwargs or {})

    with Watch():
        yield seen


def run_on_gpu(layer: Any, *inputs: Any, is_real: bool) -> tuple[list[tuple[int, ...]], bool]:
    """Its convolutions, and whether its output is the CPU's. Only a real GPU gives values to compare."""
    import torch

    with torch.no_grad():
        expected = layer(*inputs)
        if is_real:
            claim_gpu()
            layer, inputs = layer.to("cuda", torch.bfloat16), tuple(it.to("cuda", torch.bfloat16) for it in inputs)
            with suspect_step("the convolution"), convolutions() as seen:
                output = layer(*inputs)
        else:
            with pretend_gpu_tensors(), convolutions() as seen:
                weights = {name: torch.empty(it.shape, device="cuda") for name, it in layer.named_parameters()}
                inputs = tuple(torch.empty(it.shape, device="cuda") for it in inputs)
                output = torch.func.functional_call(layer, weights, inputs)
    return seen, output.shape == expected.shape and (not is_real or relative_error(output, expected) < 0.02)


def embed_without_convolution(embedding: Any, *, on_real_gpu: bool) -> str:
    import torch

    seen, is_right = run_on_gpu(embedding, torch.randn(1024, PATCH_VALUES), is_real=on_real_gpu)
    if seen and not is_right and on_real_gpu:
        raise BugReproduced(f"MIOpen's convolution of {seen[0]} does not give the CPU's output", observed="failure")
    if seen:  # Even where it did not crash: one call cannot show whether it crawls, or crashes at another size.
        raise BugReproduced(f"MIOpen is given a convolution of {seen[0]}")
    if not is_right:
        raise AssertionError("the output is not the CPU's")
    return "the patch embedding ran with no convolution" + (", and gave the CPU's output" if on_real_gpu else "")
