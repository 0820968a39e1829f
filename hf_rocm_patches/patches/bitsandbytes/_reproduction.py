"""bitsandbytes' GPU backend without a GPU: its Python runs as it is, and its native library only records calls."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hf_rocm_patches.engine import swapped
from hf_rocm_patches.patches.bitsandbytes._library import file_of
from hf_rocm_patches.testing.simulation import simulated

_launched: list[str] = []


class _RecordingLibrary:
    def __init__(self, path: str) -> None:
        self._name = path

    def __getattr__(self, function: str) -> Callable[..., None]:
        return lambda *_: _launched.append(function)


def import_on_fake_gpu() -> str | None:
    """After `fake_gpu`. Returns the file name of the library that bitsandbytes chose, if it found one.

    That is not really loaded, since it would need the HIP runtime.
    """
    import torch

    load = ctypes.cdll.LoadLibrary

    def load_or_record(path: str) -> object:
        return _RecordingLibrary(path) if Path(path).name.startswith("libbitsandbytes_rocm") else load(path)

    torch._C._cuda_getCurrentRawStream = lambda _: 0
    with swapped(ctypes.cdll, "LoadLibrary", load_or_record):
        from bitsandbytes import cextension
    simulated.append("the launch of bitsandbytes' kernels")
    return file_of(cextension.lib).name if cextension.lib.compiled_with_cuda else None


@contextmanager
def on_the_gpu_backend() -> Iterator[list[str]]:
    """Inside the block, bitsandbytes' operators take CPU tensors for the GPU's. Yields the native functions called."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class GpuBackend(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if operator.namespace != "bitsandbytes":
                return operator(*args, **kwargs or {})
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args, **kwargs or {})

    _launched.clear()
    with GpuBackend():
        yield _launched


def kernels_for(rows: int) -> list[str]:
    """The native functions that the GPU backend calls to multiply `rows` rows by a 4-bit weight."""
    import torch

    inputs = torch.zeros(rows, 64, dtype=torch.bfloat16)
    weight, scales = torch.zeros(64 * 32, 1, dtype=torch.uint8), torch.ones(64)
    with on_the_gpu_backend() as launched:
        torch.ops.bitsandbytes.gemm_4bit(inputs, weight, (64, 64), scales, 64, "nf4")
    return list(launched)
