"""The host memory through which a copy passes."""

import contextlib
import ctypes
from collections.abc import Sequence

import torch

from hf_rocm_patches.patches._staging.copies import CHUNK_BYTES, is_plain


class Views(dict[tuple[torch.dtype, torch.Size], torch.Tensor]):
    """Of the start of some bytes. They are kept, because every call of torch hands over the GIL, which limits speed."""

    def __init__(self, memory: torch.Tensor) -> None:
        self._memory = memory

    def __missing__(self, form: tuple[torch.dtype, torch.Size]) -> torch.Tensor:
        dtype, shape = form
        return self.setdefault(form, self._memory[: shape.numel() * dtype.itemsize].view(dtype).view(shape))


class Buffer:
    """Pinned where that is possible, and not before its first use. For one thread at a time."""

    _views: Views | None = None

    def fill(self, sources: Sequence[torch.Tensor], dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
        """With one source, or with matrices side by side."""
        if self._views is None:
            self._views = Views(_allocate())
        staged, first = self._views[dtype, shape], sources[0]
        if len(sources) > 1:
            return torch.cat(tuple(sources), dim=1, out=staged)
        if first.dtype != dtype or not is_plain(first):
            return staged.copy_(first)
        ctypes.memmove(staged.data_ptr(), first.data_ptr(), staged.nbytes)  # torch would start a team of threads.
        return staged


def unpin_dropped_buffers() -> None:
    """torch would keep their memory pinned for the life of the process."""
    if _can_unpin():
        torch._C._host_emptyCache()


@torch.inference_mode(False)  # Else only that mode could write to it.
def _allocate() -> torch.Tensor:
    with contextlib.suppress(RuntimeError):  # Some WSL kernels refuse to pin.
        return torch.empty(CHUNK_BYTES, dtype=torch.uint8, device="cpu", pin_memory=_can_unpin())
    return torch.empty(CHUNK_BYTES, dtype=torch.uint8, device="cpu")


def _can_unpin() -> bool:
    return hasattr(torch._C, "_host_emptyCache")
