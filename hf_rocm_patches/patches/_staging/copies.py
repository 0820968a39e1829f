"""A copy that is still to be made, and its chunks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

CHUNK_BYTES = 8 << 20  # A power of two, to which torch would round a pinned buffer up.


class Copy(NamedTuple):
    """One source of the target's shape, or matrices of one dtype and device that fill it side by side."""

    target: torch.Tensor
    sources: Sequence[torch.Tensor]
    casts_on_host: bool = False
    """The host and a GPU round alike, but keep different bits of a NaN."""

    @property
    def staged_dtype(self) -> torch.dtype:
        return (self.target if self.casts_on_host else self.sources[0]).dtype

    @property
    def staged_bytes(self) -> int:
        return self.target.numel() * self.staged_dtype.itemsize

    def make(self) -> None:
        """On this thread. A GPU transposes by itself, as it does for accelerate."""
        target, first = self.target, self.sources[0]
        if len(self.sources) > 1 and (first.device, first.dtype) == (target.device, target.dtype):
            torch.cat(self.sources, dim=1, out=target)
        elif len(self.sources) == 1 and first.device == target.device:
            target.copy_(first)
        else:
            source = first if len(self.sources) == 1 else torch.cat(self.sources, dim=1)
            source = source.to(self.staged_dtype)
            target.copy_(source if source.dtype == target.dtype and is_plain(source) else source.to(target.device))

    def chunks(self) -> Iterator["Copy"]:
        """Copies of at most CHUNK_BYTES, in which the source is read in the order in which it lies in memory."""
        if self.staged_bytes <= CHUNK_BYTES and self.sources[0].is_contiguous():
            yield self
        else:
            [source] = self.sources
            order = sorted(range(source.ndim), key=source.stride, reverse=True)
            pairs = _cut(self.target.permute(order), source.permute(order), CHUNK_BYTES // self.staged_dtype.itemsize)
            yield from (Copy(place, [piece], self.casts_on_host) for place, piece in pairs)


def is_plain(source: torch.Tensor) -> bool:
    """Whether its bytes are its values, in order."""
    return source.is_contiguous() and not (source.is_conj() or source.is_neg())


def _cut(target: torch.Tensor, source: torch.Tensor, most: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    if source.numel() <= most:
        yield target, source
    elif rows := most // (source.numel() // len(source)):
        yield from zip(target.split(rows), source.split(rows), strict=True)
    else:
        for place, row in zip(target, source, strict=True):
            yield from _cut(place, row, most)
