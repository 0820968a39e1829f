"""The host memory through which a copy passes."""

import contextlib
import ctypes
from collections.abc import Sequence

import torch

from hf_rocm_patches.patches._staging.copies import CHUNK_BYTES, is_plain


class Buffer:
    """Pinned where that is possible, and not before its first use. For one thread at a time."""

    def __init__(self) -> None:
        self._memory: torch.Tensor | None = None
        # Kept, because every call of torch hands over the GIL, which limits the speed.
        self._views: dict[tuple[torch.dtype, torch.Size], torch.Tensor] = {}

    def fill(self, sources: Sequence[torch.Tensor], dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
        """With one source, or with matrices side by side."""
        staged, first = self._view(dtype, shape), sources[0]
        if len(sources) > 1:
            return torch.cat(tuple(sources), dim=1, out=staged)
        if first.dtype != dtype or not is_plain(first):
            return staged.copy_(first)
        ctypes.memmove(staged.data_ptr(), first.data_ptr(), staged.nbytes)  # torch would start a team of threads.
        return staged

    def _view(self, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
        if (dtype, shape) not in self._views:
            with torch.inference_mode(False):  # Else only that mode could write to it.
                if self._memory is None:
                    self._memory = _allocate()
                self._views[dtype, shape] = self._memory[: shape.numel() * dtype.itemsize].view(dtype).view(shape)
        return self._views[dtype, shape]


def unpin_dropped_buffers() -> None:
    """torch would keep their memory pinned for the life of the process."""
    if _can_unpin():
        torch._C._host_emptyCache()


def _allocate() -> torch.Tensor:
    with contextlib.suppress(RuntimeError):  # Some WSL kernels refuse to pin.
        return torch.empty(CHUNK_BYTES, dtype=torch.uint8, device="cpu", pin_memory=_can_unpin())
    return torch.empty(CHUNK_BYTES, dtype=torch.uint8, device="cpu")


def _can_unpin() -> bool:
    return hasattr(torch._C, "_host_emptyCache")
