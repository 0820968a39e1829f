"""Loads a model with `device_map="auto"` on a desktop, and gives it an input that is on cuda:0."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hf_rocm_patches.testing import BELOW_TRANSFORMERS, Reproducer, bug_raises, tiny_llama
from hf_rocm_patches.testing.desktop import fake_desktop
from hf_rocm_patches.testing.gpu_tensors import pretend_gpu_tensors


@contextmanager
def numbered_gpus() -> Iterator[None]:
    """Pretended tensors, for which a bare number means a GPU, as it does in a build of torch that has any."""
    import torch

    positions = {torch.device: 0, torch._C._nn._parse_to: 0, torch.Tensor.to: 1}

    def named(device: Any) -> Any:
        return f"cuda:{device}" if type(device) is int else device

    class NumbersAreGpus(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function is torch.Tensor.__getitem__:  # It reaches for the real device.
                return function(args[0].to("cpu"), *args[1:]).to(args[0].device)
            args = [named(value) if index == positions.get(function) else value for index, value in enumerate(args)]
            kwargs = {name: named(value) if name == "device" else value for name, value in (kwargs or {}).items()}
            return function(*args, **kwargs)

    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # The pretence holds for this thread alone.
    with pretend_gpu_tensors(), NumbersAreGpus(), torch.no_grad():
        yield


def loaded(**options: Any) -> Any:
    model = tiny_llama(num_hidden_layers=8)
    options |= {"use_kernels": False}  # They come from the Hub.
    return type(model).from_pretrained(None, config=model.config, state_dict=model.state_dict(), **options)


def run() -> str:
    import torch

    fake_desktop(["gfx1036", "gfx1100"])
    from transformers import LlamaForCausalLM  # noqa: F401 - imported while tensors are real

    with numbered_gpus():
        model = loaded(device_map="auto")
        with bug_raises(RuntimeError, "different devices|same device", observed="decision"):
            model.lm_head(torch.ones(1, 16, device="cuda:0"))
    return f"the model is on {model.device}, and takes an input that is on cuda:0"


REPRODUCER = Reproducer(
    run=run, requires=("accelerate",), alongside=("igpu-device-map",), preload=BELOW_TRANSFORMERS, side_by_side=True
)
