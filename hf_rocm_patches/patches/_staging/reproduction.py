"""Seeing whether a load copies to the GPU straight from a mapped file, with or without a GPU."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hf_rocm_patches.engine import swapped
from hf_rocm_patches.testing import BugReproduced, CannotRun, claim_gpu
from hf_rocm_patches.testing.simulation import ensure_rocm_build, fake_gpu, real_amd_gpu, simulated

MAPS = Path("/proc/self/maps")
PINNED_ABOVE_BYTES = 1 << 20


def choose_gpu() -> None:
    """Before the library is imported."""
    if not MAPS.exists():
        raise CannotRun("this system does not list a process's mapped files")
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # Only this thread's copies can be watched.
    os.environ["USE_HUB_KERNELS"] = "0"  # Else transformers would download some for the GPU.
    if not real_amd_gpu():
        ensure_rocm_build()
        vars(importlib.import_module("torch")._C).setdefault("_cuda_getCurrentRawStream", None)  # For bitsandbytes.
        fake_gpu("gfx1201")


def save_and_load(build: Callable[[], Any], **options: Any) -> str:
    """`build` makes a model of over 512 MiB, which is filled with a pattern, since random numbers take long."""
    import torch

    with torch.device("meta"):
        saved = build()
    saved.to_empty(device="cpu").requires_grad_(False)
    for number, weight in enumerate(saved.parameters()):
        weight.view(len(weight), -1).copy_(torch.arange(number, number + len(weight))[:, None])
    saved.save_pretrained("model")
    if not simulated:
        claim_gpu()
    with _cpu_as_gpu() if simulated else contextlib.nullcontext(), _watching("model"):
        loaded = type(saved).from_pretrained("model", device_map={"": "cuda:0"}, **options)
    for name, weight in loaded.named_parameters():
        if not torch.equal(weight.cpu(), saved.get_parameter(name)):
            raise RuntimeError(f"{name} differs from what was saved")
    return "no large copy to the GPU read from the mapped file, and the loaded weights equal the saved ones"


def _watching(folder: str) -> Any:
    """Entered before the library's call, so it sees only the copies that reach torch."""
    import torch

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            is_upload = function is torch.Tensor.to and args[0].is_cpu and any(map(_is_gpu, (*args, *kwargs.values())))
            if is_upload and args[0].nbytes > PINNED_ABOVE_BYTES and _is_mapped(args[0].data_ptr(), folder):
                raise BugReproduced(f"{args[0].nbytes >> 20} MiB are copied to the GPU straight from the mapped file")
            return function(*args, **kwargs)

    return Watch()


def _is_mapped(address: int, folder: str) -> bool:
    lines = [line for line in MAPS.read_text(errors="replace").splitlines() if f"{Path(folder).resolve()}/" in line]
    return any(address in range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines)


def _is_gpu(value: object) -> bool:
    return type(value).__name__ in ("str", "device") and str(value).startswith("cuda")


@contextlib.contextmanager
def _cpu_as_gpu() -> Iterator[None]:
    import torch

    class CpuAsGpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function in (torch.device, torch._C._nn._parse_to):
                return function(*args, **kwargs or {})
            options = {name: "cpu" if _is_gpu(value) else value for name, value in (kwargs or {}).items()}
            return function(*("cpu" if _is_gpu(value) else value for value in args), **options)

    stream = SimpleNamespace(record_event=lambda: None, wait_event=lambda _: None)
    answers = {"Stream": stream, "current_stream": stream, "set_stream": None, "synchronize": None, "empty_cache": None}
    answers |= {"mem_get_info": (1 << 40, 1 << 40), "memory_reserved": 0, "memory_allocated": 0}  # type: ignore[dict-item]
    with contextlib.ExitStack() as swaps, CpuAsGpu():
        for name, answer in answers.items():
            swaps.enter_context(swapped(torch.cuda, name, lambda *_, answer=answer: answer))
        yield
