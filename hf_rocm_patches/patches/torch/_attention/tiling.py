"""Cutting a call into runs of whole heads, and each run into blocks of queries."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hf_rocm_patches.patches.torch._attention import mixed_products
from hf_rocm_patches.patches.torch._attention.call import Call, additive

BYTES_PER_BLOCK = 256 << 20
CAUSAL_ROWS = 512
"""A causal block skips the keys after its last query. Fewer rows would compute less in vain, but leave the GPU idle."""

Index = tuple[slice, ...]


class Heads(NamedTuple):
    """A call's tensors as views of the form [*batch, key heads, queries' heads for each, rows, columns]."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    is_causal: bool
    scale: float
    takes_mixed_products: bool = False

    @classmethod
    def of(cls, call: Call) -> "Heads":
        query, key, value = (grouped(tensor, call) for tensor in call[:3])
        if query.shape[:-4] != key.shape[:-4]:
            batch = tuple(map(max, query.shape[:-4], key.shape[:-4]))
            query, key, value = (tensor.expand(*batch, -1, -1, -1, -1) for tensor in (query, key, value))
        scale = query.size(-1) ** -0.5 if call.scale is None else call.scale
        return cls(query, key, value, None if call.mask is None else grouped(call.mask, call), call.is_causal, scale)

    def part(self, index: Index) -> "Heads":
        return Heads._make([*(it if it is None else part(it, index) for it in self[:4]), *self[4:]])


def grouped(tensor: Tensor, call: Call) -> Tensor:
    """The view that `Heads` has of this input, or would have of this result."""
    if missing := max(call.query.dim(), 3) - tensor.dim():
        tensor = tensor[(None,) * missing]
    return tensor.unflatten(-3, (min(tensor.size(-3), call.key.size(-3)) if call.key.dim() > 2 else 1, -1))


def part(tensor: Tensor, index: Index) -> Tensor:
    """A dimension that is broadcast stays whole."""
    return tensor[tuple(cut if tensor.size(dim) > 1 else slice(None) for dim, cut in enumerate(index))]


def boxes(sizes: Sequence[int], most: int) -> list[Index]:
    """Indices that cover these dimensions with at most `most` entries each, and at least one."""
    cuts = []
    for size in reversed(sizes):
        step = max(1, min(size, most))
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        most //= size
    return list(itertools.product(*reversed(cuts)))


class Block(NamedTuple):
    rows: slice
    keys: slice


class Run:
    """Some whole heads. Its matrices are batched by key head, with the queries of a group one below the other.

    `key`, which has the scale in it, and `value` are in the run's precision.
    """

    def __init__(self, heads: Heads, index: Index, rows_per_block: int, precision: torch.dtype) -> None:
        self.index, self.precision, self._heads = index, precision, heads
        counts = [min(cut.stop, size) - cut.start for cut, size in zip(index, heads.query.shape[:-3], strict=True)]
        self._head_shape = (*counts, heads.query.size(-3))
        length, keys = heads.query.size(-2), _keys_in_sight(heads)
        self._key, self._value = (_matrices(it[(*index, slice(None), slice(keys))]) for it in (heads.key, heads.value))
        self.key, self.value = self._key.to(precision) * heads.scale, self._value.to(precision)
        # The largest comes first, so that the allocator serves the others from its memory.
        spans = [slice(start, min(start + rows_per_block, length)) for start in range(0, length, rows_per_block)][::-1]
        self.blocks = [Block(rows, slice(0, min(rows.stop, keys) if heads.is_causal else keys)) for rows in spans]
        if heads.is_causal:
            self._future = self.value.new_full((rows_per_block, rows_per_block), -torch.inf).triu_(1)

    def take(self, tensor: Tensor, block: Block) -> Tensor:
        """The block's rows of a tensor that has one row for each query."""
        return _matrices(tensor[(*self.index, slice(None), block.rows)])

    def put(self, tensor: Tensor, rows: slice, matrices: Tensor) -> None:
        place = tensor[(*self.index, slice(None), rows)]
        place.copy_(matrices.view(place.shape))

    def by_head(self, scores: Tensor) -> Tensor:
        return scores.view(*self._head_shape, -1, scores.size(-1))

    def scores_in(self, tensor: Tensor, block: Block) -> Tensor:
        """The block's part of a tensor that is broadcast as a mask is."""
        return part(tensor, (*self.index, slice(None), *block))

    def scores(self, query: Tensor, block: Block) -> Tensor:
        if self._heads.takes_mixed_products:
            scores = mixed_products.product(query, self._key[:, block.keys].mT, self._heads.scale)
        else:
            scores = torch.bmm(query.to(self.precision), self.key[:, block.keys].mT)
        if self._heads.mask is not None:
            self.by_head(scores).add_(additive(self.scores_in(self._heads.mask, block), self.precision))
        elif self._heads.is_causal and block.rows.start < block.keys.stop:
            diagonal = self.by_head(scores)[..., block.rows.start :]
            diagonal.add_(self._future[: diagonal.size(-2), : diagonal.size(-1)])
        return scores

    def times_values(self, rows: Tensor, block: Block) -> Tensor:
        """Each of these rows with each value."""
        if self._heads.takes_mixed_products:
            return mixed_products.product(rows, self._value[:, block.keys].mT, 1.0)
        return torch.bmm(rows.to(self.precision), self.value[:, block.keys].mT)

    def weights(self, scores: Tensor) -> Tensor:
        """The softmax, with zeros in a fully masked row as the math back end has them."""
        if self._heads.mask is None:
            return scores.softmax(-1)
        # Such a row lends all its weight to the first key. That is cheaper to take back than a row of NaN.
        is_masked = scores.amax(-1).isneginf()
        scores[..., 0].masked_fill_(is_masked, 0)
        weights = scores.softmax(-1)
        weights[..., 0].masked_fill_(is_masked, 0)
        return weights


def runs(heads: Heads, precision: torch.dtype, bytes_per_block: int | None = None) -> Iterator[Run]:
    *outer, group, length, size = heads.query.shape
    rows_in_all = (bytes_per_block or BYTES_PER_BLOCK) // precision.itemsize // _keys_in_sight(heads)
    rows = max(1, min(rows_in_all // group, length, CAUSAL_ROWS if heads.is_causal else length))
    # With few queries, the copies of the keys and the values are the larger part.
    for index in boxes(outer, rows_in_all // max(group * rows, size + heads.value.size(-1))):
        yield Run(heads, index, rows, precision)


def _keys_in_sight(heads: Heads) -> int:
    return min(heads.key.size(-2), heads.query.size(-2)) if heads.is_causal else heads.key.size(-2)


def _matrices(tensor: Tensor) -> Tensor:
    return tensor.contiguous().view(math.prod(tensor.shape[:-3]), -1, tensor.size(-1))
