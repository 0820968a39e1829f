"""Moving shards from rank 0: small tensors in packs, large ones in windows, several messages in flight."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from hf_rocm_patches.patches.accelerate._fsdp2.routes import Route

# Sizes count all parts of a message together, since that is what rank 0 stages.
SMALL_TENSOR_BYTES = 128 << 10
PACK_BYTES = 512 << 10
STAGING_BYTES = 128 << 20
MESSAGES_IN_FLIGHT = 16


@dataclass(eq=False)
class Parcel:
    """One tensor on its way. `read` is called on rank 0 alone, and `shard` is the result, on the device `home`."""

    read: Callable[[], torch.Tensor]
    shape: tuple[int, ...]
    dtype: torch.dtype
    route: Route
    home: torch.device
    shard: Any = None

    def __post_init__(self) -> None:
        shape, dim, parts = self.shape or (1,), self.route.dim, self.route.parts
        # torch's rule: parts of equal length, so that the last ones may be short or empty. They travel padded.
        self.part_length = -(-shape[dim] // parts)
        self.part_shape = (*shape[:dim], self.part_length, *shape[dim + 1 :])
        self.part_size = math.prod(self.part_shape)
        self.bytes = self.part_size * parts * self.dtype.itemsize

    def span(self, part: int) -> tuple[int, int]:
        """The start and length of a part, without its padding."""
        total = (self.shape or (1,))[self.route.dim]
        start = min(part * self.part_length, total)
        return start, min(self.part_length, total - start)

    def source(self) -> torch.Tensor:
        source = self.read()
        return source if self.shape else source.reshape(1)

    def deliver(self, padded: torch.Tensor) -> None:
        length = self.span(self.route.own_part)[1]
        if not self.shape:
            self.shard = padded.reshape(())
        else:
            self.shard = padded if length == self.part_length else padded.narrow(self.route.dim, 0, length)


def transfer(parcels: Sequence[Parcel]) -> None:
    """Fill in each parcel's `shard`. Every rank passes the same list."""
    small: dict[tuple[Route, torch.dtype], list[Parcel]] = {}
    large: list[Parcel] = []
    for parcel in parcels:
        is_large = parcel.bytes > SMALL_TENSOR_BYTES
        (large if is_large else small.setdefault((parcel.route, parcel.dtype), [])).append(parcel)
    # Packs go first, while the memory of the large shards is still free.
    for alike in small.values():
        _send_in_packs(alike)
    # accelerate stages one whole tensor, so that is the most that we do.
    pipeline = _Pipeline(min(STAGING_BYTES, max((parcel.bytes for parcel in large), default=0)), MESSAGES_IN_FLIGHT)
    for parcel in large:
        _send_in_windows(parcel, pipeline)
    pipeline.drain()


class _Pipeline:
    """Messages in flight, bounded in number and in bytes. Each keeps its pieces alive until it has arrived."""

    def __init__(self, budget: int, depth: int) -> None:
        self.budget = budget
        self._depth = depth
        self._messages: deque[tuple[int, Any, object, Callable[[], object]]] = deque()

    def make_room(self, size: int) -> None:
        while self._messages and (
            len(self._messages) >= self._depth or sum(message[0] for message in self._messages) + size > self.budget
        ):
            self._finish_oldest()

    def send(self, route: Route, pieces: Sequence[torch.Tensor], own: torch.Tensor, then: Callable[[], object]) -> None:
        work = route.send(pieces, own) if own.numel() else None
        self._messages.append((own.nbytes * route.parts, work, pieces, then))

    def drain(self) -> None:
        while self._messages:
            self._finish_oldest()

    def _finish_oldest(self) -> None:
        _, work, _, then = self._messages.popleft()
        if work is not None:
            work.wait()
        then()


def _send_in_packs(parcels: Sequence[Parcel]) -> None:
    """Two sets of buffers take turns. Fresh ones, freed between the shards, would fragment the heap."""
    route, dtype = parcels[0].route, parcels[0].dtype
    length = min(PACK_BYTES // route.parts // dtype.itemsize, sum(parcel.part_size for parcel in parcels))
    staged_parts = route.parts if dist.get_rank() == 0 else 0
    outgoing = torch.empty(2, staged_parts * length, dtype=dtype, device=route.device)
    incoming = torch.empty(2, length, dtype=dtype, device=route.device)
    pipeline = _Pipeline(2 * PACK_BYTES, depth=2)
    for number, pack in enumerate(_packs(parcels)):
        pipeline.make_room(PACK_BYTES)
        _send_pack(pack, outgoing[number % 2], incoming[number % 2], pipeline)
    pipeline.drain()


def _packs(parcels: Sequence[Parcel]) -> Iterator[list[Parcel]]:
    pack: list[Parcel] = []
    size = 0
    for parcel in parcels:
        if size + parcel.bytes > PACK_BYTES:
            yield pack
            pack, size = [], 0
        pack.append(parcel)
        size += parcel.bytes
    yield pack


def _send_pack(pack: Sequence[Parcel], outgoing: torch.Tensor, incoming: torch.Tensor, pipeline: _Pipeline) -> None:
    route, sizes = pack[0].route, [parcel.part_size for parcel in pack]
    own, pieces = incoming[: sum(sizes)], ()
    if dist.get_rank() == 0:
        rows = outgoing[: route.parts * len(own)].view(route.parts, len(own))
        pieces = torch.cat([_row_per_part(parcel) for parcel in pack], dim=1, out=rows).unbind()

    def unpack() -> None:
        for parcel, piece in zip(pack, own.split_with_sizes(sizes), strict=True):
            # A copy: safetensors refuses tensors that share storage, and torch.save would write all of it.
            parcel.deliver(piece.view(parcel.part_shape).to(parcel.home, copy=True))

    pipeline.send(route, pieces, own, unpack)


def _row_per_part(parcel: Parcel) -> torch.Tensor:
    dim, parts = parcel.route.dim, parcel.route.parts
    whole = _staged(parcel.source(), parcel, parcel.part_length * parts)
    if dim:
        whole = whole.unflatten(dim, (parts, parcel.part_length)).movedim(dim, 0)
    return whole.reshape(parts, parcel.part_size)


def _send_in_windows(parcel: Parcel, pipeline: _Pipeline) -> None:
    """A window is a run of rows of every part. Rows that are ready to send are not copied, nor are received ones."""
    route, rows = parcel.route, parcel.part_shape[0]
    padded = torch.empty(parcel.part_shape, dtype=parcel.dtype, device=parcel.home)
    parts = []
    if dist.get_rank() == 0:
        source = parcel.source()
        parts = [source.narrow(route.dim, *parcel.span(part)) for part in range(route.parts)]
    row_bytes = parcel.bytes // rows
    step = max(1, pipeline.budget // 2 // row_bytes)
    for start in range(0, rows, step):
        window = padded[start : start + step]
        pipeline.make_room(len(window) * row_bytes)
        _send_window([part[start : start + step] for part in parts], window, parcel, pipeline)
    parcel.deliver(padded)


def _send_window(parts: Sequence[torch.Tensor], window: torch.Tensor, parcel: Parcel, pipeline: _Pipeline) -> None:
    route = parcel.route
    pieces = [_staged(part, parcel, window.shape[route.dim]) for part in parts]
    if parcel.home == route.device:
        pipeline.send(route, pieces, window, lambda: None)
    else:
        own = torch.empty_like(window, device=route.device)
        pipeline.send(route, pieces, own, lambda: window.copy_(own))


def _staged(piece: torch.Tensor, parcel: Parcel, length: int) -> torch.Tensor:
    """`piece` on the route's device, cast, contiguous, and padded with zeros to `length`."""
    dim = parcel.route.dim
    piece = piece.to(parcel.route.device).to(parcel.dtype).resolve_conj().resolve_neg()
    if piece.shape[dim] == length:
        return piece.contiguous()
    padded = piece.new_zeros((*piece.shape[:dim], length, *piece.shape[dim + 1 :]))
    padded.narrow(dim, 0, piece.shape[dim]).copy_(piece)
    return padded
