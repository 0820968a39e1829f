"""Zeros that take no memory until they are written to: the system gives a process its new pages as zeros."""

import mmap
from typing import Any

import torch

from hf_rocm_patches.engine import inform

SMALLEST_BYTES = 1 << 18


class UnwrittenZeros(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.zeros_like and kwargs == {"device": "cpu"} and _is_large_weight(like := args[0]):
            inform("fsdp2-zeros", "the zeros that stand in for rank 0's weights take no host memory")
            pages = mmap.mmap(-1, like.nbytes, access=mmap.ACCESS_COPY)  # Private, so that a fork gets its own.
            return torch.frombuffer(pages, dtype=like.dtype).view(like.shape)
        return function(*args, **kwargs or {})


def _is_large_weight(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.nn.Parameter and tensor.layout == torch.strided and tensor.is_contiguous()
    return is_dense and tensor.nbytes >= SMALLEST_BYTES
