"""Zeros that take no memory until they are written to: Linux reads a page that was given back to it as zeros."""

import ctypes
import mmap
import sys
from typing import Any

import torch

from hf_rocm_patches.engine import inform

SMALLEST_BYTES = 1 << 18


class UnwrittenZeros(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_blank = function is torch.zeros_like and kwargs == {"device": "cpu"} and _is_large_weight(args[0])
        if is_blank and _clear_without_writing(weight := torch.empty_like(args[0], device="cpu")):
            inform("fsdp2-zeros", "the zeros that stand in for rank 0's weights take no host memory")
            return weight
        return function(*args, **kwargs or {})


def _is_large_weight(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.nn.Parameter and tensor.layout == torch.strided and tensor.is_contiguous()
    return is_dense and tensor.nbytes >= SMALLEST_BYTES


def _clear_without_writing(tensor: torch.Tensor) -> bool:
    """Only the bytes outside its whole pages are written. False where the system refuses, as for locked memory."""
    if sys.platform != "linux":
        return False
    start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    ctypes.memset(start, 0, first - start)
    ctypes.memset(last, 0, end - last)
    return ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(last - first), mmap.MADV_DONTNEED) == 0
