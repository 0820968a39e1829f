"""Sees which products a LoRA layer's backward pass asks of a faked gfx1201. A real fault could reset the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hf_rocm_patches.testing import BELOW_TRANSFORMERS, BugReproduced, Reproducer, fake_rocm_build
from hf_rocm_patches.testing.low_precision import as_if_on_gpu, fake_amd_gpu


@contextmanager
def faulting_products() -> Iterator[list[str]]:
    """Yields the 16-bit products of a transposed matrix by a plain one. hipBLASLt calls that layout NT."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    found = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if operator is torch.ops.aten.mm.default:
                left, right = args
                if left.itemsize == 2 and not left.is_contiguous() and right.is_contiguous():
                    found.append(f"{tuple(left.shape)} by {tuple(right.shape)}")
            return operator(*args, **kwargs or {})

    with Watch():
        yield found


def lora_layer(base: Any, **settings: Any) -> Any:
    import peft
    import torch

    config = peft.LoraConfig(r=16, target_modules=["0"], init_lora_weights=False, **settings)
    return peft.inject_adapter_in_model(config, torch.nn.Sequential(base))[0]


def run() -> str:
    import torch

    fake_amd_gpu("gfx1201")
    fake_rocm_build(hip="7.2.26015", rocm="7.2.0")
    layer = lora_layer(torch.nn.Linear(128, 64)).bfloat16()
    with faulting_products() as found:
        layer(as_if_on_gpu(torch.randn(2, 47, 128).bfloat16())).square().sum().backward()
    if found:
        raise BugReproduced(f"the backward pass multiplies a transposed {found[-1]}", observed="decision")
    return "the backward pass has no product of the layout that faults"


REPRODUCER = Reproducer(run=run, preload=BELOW_TRANSFORMERS, side_by_side=True)
