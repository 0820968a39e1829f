"""Moving shards from rank 0: small tensors in packs, and large ones in windows."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist

from hf_rocm_patches.patches._staging.copies import is_plain
from hf_rocm_patches.patches.accelerate._fsdp2.agreement import from_rank_zero
from hf_rocm_patches.patches.accelerate._fsdp2.copies import copies_into_pack, padded_copy
from hf_rocm_patches.patches.accelerate._fsdp2.parcels import Parcel
from hf_rocm_patches.patches.accelerate._fsdp2.pipeline import Message, Pipeline
from hf_rocm_patches.patches.accelerate._fsdp2.routes import Route
from hf_rocm_patches.patches.accelerate._fsdp2.staging import Stager


class Sizes(NamedTuple):
    """In bytes, for all parts of a message together, since that is what rank 0 stages."""

    small_tensor: int
    pack: int
    window: int
    buffers: int


# Packing trades a message for a copy, which is nearly free on a GPU. Its buffers must keep all upload threads busy.
CPU_SIZES = Sizes(small_tensor=128 << 10, pack=512 << 10, window=4 << 20, buffers=2)
GPU_SIZES = Sizes(small_tensor=8 << 20, pack=32 << 20, window=32 << 20, buffers=4)
UNBUFFERED_WINDOW_BYTES = 64 << 20


def transfer(parcels: Sequence[Parcel]) -> None:
    """Fill in each parcel's `shard`. Every rank passes the same list, and raises if rank 0 could not stage one."""
    for kind in dict.fromkeys(parcel.route.device.type for parcel in parcels):
        alike = [parcel for parcel in parcels if parcel.route.device.type == kind]
        with contextlib.closing(Stager(alike[0].route.device, sum(parcel.bytes for parcel in alike))) as stager:
            _send_all(alike, CPU_SIZES if kind == "cpu" else GPU_SIZES, stager)
        from_rank_zero(stager.raise_error)


def _send_all(parcels: Sequence[Parcel], sizes: Sizes, stager: Stager) -> None:
    buffer_bytes = min(sizes.window, sum(parcel.bytes for parcel in parcels))
    pipeline = Pipeline(parcels[0].route.device, buffer_bytes, sizes.buffers)
    small: dict[tuple[Route, torch.dtype], list[Parcel]] = {}
    large: list[Parcel] = []
    for parcel in parcels:
        is_large = parcel.bytes > sizes.small_tensor
        (large if is_large else small.setdefault((parcel.route, parcel.dtype), [])).append(parcel)
    for alike in small.values():
        # The smallest first: rank 0 copies them one by one, and each would queue behind the threads' uploads.
        for pack in _packs(sorted(alike, key=lambda parcel: parcel.bytes), sizes.pack):
            _send_pack(pack, pipeline, stager)
    for parcel in large:
        # Each message costs gloo time, so windows are small only where they need a buffer.
        direct = parcel.is_ready and parcel.route.device.type == "cpu" and not (parcel.is_padded or parcel.route.dim)
        _send_in_windows(parcel, UNBUFFERED_WINDOW_BYTES if direct else sizes.window, pipeline, stager)
    pipeline.drain()


def _packs(parcels: Sequence[Parcel], limit: int) -> Iterator[list[Parcel]]:
    pack: list[Parcel] = []
    size = 0
    for parcel in parcels:
        if size + parcel.bytes > limit:
            yield pack
            pack, size = [], 0
        pack.append(parcel)
        size += parcel.bytes
    yield pack


def _send_pack(pack: Sequence[Parcel], pipeline: Pipeline, stager: Stager) -> None:
    route, widths, is_source = pack[0].route, [parcel.part_size for parcel in pack], dist.get_rank() == 0
    buffer, rows = _borrow(pipeline, (route.parts if is_source else 1, sum(widths)), pack[0].dtype)
    own = rows[0]
    staged = stager.start(copies_into_pack(rows, pack, list(map(stager.read, pack)))) if is_source else []

    def unpack() -> None:
        for parcel, piece in zip(pack, own.split_with_sizes(widths), strict=True):
            # A copy: the buffer is used again.
            parcel.deliver(piece.view(parcel.part_shape).to(parcel.home, copy=True))

    pipeline.post(Message(route, rows.unbind() if is_source else (), own, staged, buffer, unpack))


def _send_in_windows(parcel: Parcel, window_bytes: int, pipeline: Pipeline, stager: Stager) -> None:
    """A window is a run of rows of every part."""
    padded = torch.empty(parcel.part_shape, dtype=parcel.dtype, device=parcel.home)
    parts = parcel.cut(stager.read(parcel)) if dist.get_rank() == 0 else []
    step = max(1, window_bytes // (parcel.bytes // len(padded)))
    for start in range(0, len(padded), step):
        rows = slice(start, start + step)
        _send_window(parcel, [part[rows] for part in parts], padded[rows], pipeline, stager)
    parcel.deliver(padded)


def _send_window(
    parcel: Parcel, pieces: list[torch.Tensor], window: torch.Tensor, pipeline: Pipeline, stager: Stager
) -> None:
    """Rows that are ready to send are not copied, nor are those that arrive on the shard's own device."""
    route, is_home = parcel.route, parcel.home == parcel.route.device
    to_stage = [part for part, piece in enumerate(pieces) if not (is_home and _is_like(piece, window))]
    to_buffer = [part for part in to_stage if part] if is_home else to_stage or [0]
    buffer, places = None, {0: window}  # Rank 0's own part is the first.
    if to_buffer:
        buffer, rows = _borrow(pipeline, (len(to_buffer), *window.shape), parcel.dtype)
        places |= zip(to_buffer, rows, strict=True)
    staged = stager.start([padded_copy(places[part], pieces[part], route.dim) for part in to_stage])
    pieces = [places[part] if part in to_stage else piece for part, piece in enumerate(pieces)]
    own = places[0]
    pipeline.post(Message(route, pieces, own, staged, buffer, lambda: is_home or window.copy_(own)))


def _is_like(piece: torch.Tensor, window: torch.Tensor) -> bool:
    return (piece.device, piece.dtype, piece.shape) == (window.device, window.dtype, window.shape) and is_plain(piece)


def _borrow(pipeline: Pipeline, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """A buffer, and its start as a tensor of this shape and dtype."""
    size = torch.Size(shape).numel() * dtype.itemsize
    buffer = pipeline.borrow(size)
    return buffer, buffer[:size].view(dtype).view(shape)
