"""How far rounding alone can move each row of a sound kernel's results, on these very inputs.

No fixed tolerance would do. Large scores magnify rounding, and a gradient is often the small difference of large terms.
So each score, weight and result is taken to be rounded to the inputs' dtype, and the variances are carried through.
"""

import torch
from torch import Tensor

from hf_rocm_patches.patches.torch._attention.blocks import at_least_float32
from hf_rocm_patches.patches.torch._attention.call import Gradients
from hf_rocm_patches.patches.torch._attention.tiling import Block, Heads, Run, runs

MARGIN = 2.0
"""On a deviation that already takes every rounding to be off by a whole epsilon, five times what is typical."""
_BYTES_PER_BLOCK = 16 << 20
_MASKED = -9000.0  # The mildest of the usual stand-ins for minus infinity is -10,000, which bfloat16 rounds up.


def epsilon_of(dtype: torch.dtype) -> float:
    """Kernels for float32 may multiply in TF32, which is as coarse as float16."""
    return max(torch.finfo(dtype).eps, torch.finfo(torch.float16).eps)


def precision_of(heads: Heads) -> torch.dtype:
    return at_least_float32(heads.query.dtype)


def in_output(heads: Heads) -> Tensor:
    variance = _for_each_row(heads.query, heads)
    for run in runs(heads, precision_of(heads), _BYTES_PER_BLOCK):
        for block in run.blocks:
            weights, share = _weights(run, heads, block)
            run.put(variance, block.rows, (weights * share).square() @ _squares(run.value[:, block.keys]))
    allowed = MARGIN * variance.sqrt() + _underflow(heads, heads.key.size(-2), heads.value)
    return allowed.masked_fill(_fully_masked(heads), torch.inf)


def in_gradients(heads: Heads, upstream: Tensor, expected: Gradients) -> list[Tensor] | None:
    """For the query, the key, the value and the mask. None where they may overflow, as under a loss scaler."""
    of_query, of_key, of_value, of_mask = deviations = [_for_each_row(heads[it], heads) for it in (0, 1, 2, 0)]
    epsilon, largest = epsilon_of(upstream.dtype), [it.abs().amax().float() for it in expected if it is not None]
    for run in runs(heads, precision_of(heads), _BYTES_PER_BLOCK):
        key_variance, key_drift, value_variance = run.key.new_zeros(3, *run.key.shape[:2], 1)
        for block in run.blocks:
            query, of_output = (run.take(it, block).to(run.precision) for it in (heads.query, upstream))
            key, value = run.key[:, block.keys], run.value[:, block.keys]
            weights, share = _weights(run, heads, block)
            of_weights = of_output @ value.mT
            products = weights * of_weights
            # Kernels take each row's sum of products from their rounded output. Its error is the same for every key.
            of_sum = _squares(products * share).sqrt()
            of_sum += epsilon * (of_output * (weights @ value)).abs().sum(-1, keepdim=True)
            of_scores = products - weights * products.sum(-1, keepdim=True)
            variance = (of_scores * share).square() + (products * epsilon).square()
            query_variance = variance @ _squares(key) + of_sum.square() * _squares(weights @ key)
            run.put(of_query, block.rows, query_variance.sqrt())
            run.put(of_mask, block.rows, variance.sum(-1, keepdim=True).sqrt() + of_sum * _squares(weights).sqrt())
            key_variance[:, block.keys] += variance.mT @ _squares(query)
            key_drift[:, block.keys] += weights.mT @ (of_sum * _squares(query).sqrt())
            value_variance[:, block.keys] += (weights * share).square().mT @ _squares(of_output)
            largest.append(of_weights.abs().amax().float())
        run.put(of_key, slice(run.key.size(1)), (key_variance.sqrt() + key_drift) * abs(heads.scale))
        run.put(of_value, slice(run.key.size(1)), value_variance.sqrt())
    if not torch.stack(largest).amax() < torch.finfo(upstream.dtype).max / 8:
        return None
    return _allowed_in_gradients(heads, upstream, deviations)


def _allowed_in_gradients(heads: Heads, upstream: Tensor, deviations: list[Tensor]) -> list[Tensor]:
    keys, queries = heads.key.size(-2), heads.query.shape[-3:-1].numel()
    sums = [(keys, heads.key), (queries, heads.query), (queries, upstream), (keys, upstream.new_ones(1))]
    masked_rows = _fully_masked(heads)
    masked_heads = masked_rows.flatten(-3).any(-1)[..., None, None, None]  # Such a row spreads to every key.
    excused = [masked_rows, masked_heads, masked_heads, masked_rows]
    allowed = [
        (MARGIN * deviation + _underflow(heads, *terms)).masked_fill(where, torch.inf)
        for deviation, terms, where in zip(deviations, sums, excused, strict=True)
    ]
    if heads.mask is not None:
        allowed[3] = allowed[3].square().sum_to_size(*heads.mask.shape[:-1], 1).sqrt()
    return allowed


def _weights(run: Run, heads: Heads, block: Block) -> tuple[Tensor, Tensor]:
    """And the share of itself by which each may be off."""
    query, epsilon = run.take(heads.query, block), epsilon_of(heads.query.dtype)
    scores = run.scores(query, block)
    size = (query.to(run.precision).square() @ run.key[:, block.keys].square().mT).sqrt_() + scores.abs().clamp_(
        max=1e30
    )
    weights = run.weights(scores)
    # An error in a score that holds all the weight cancels, down to what float32 leaves of it.
    return weights, size.mul_((1 - weights) * epsilon + 2**-20).add_(epsilon)


def _underflow(heads: Heads, terms: int, factors: Tensor) -> Tensor:
    """What a row loses if every term of its sum is too small for float16, or for the squares that are taken here."""
    smallest = max(torch.finfo(heads.query.dtype).tiny * torch.finfo(heads.query.dtype).eps, 1e-18)
    longest = torch.linalg.vector_norm(factors, dim=-1, dtype=precision_of(heads)).amax()
    return smallest * (terms * longest * max(1.0, abs(heads.scale)) + heads.query.size(-1))


def _fully_masked(heads: Heads) -> Tensor:
    """Sound kernels give zeros, the mean of the values or NaN in these rows."""
    if heads.mask is None:
        return heads.query.new_zeros([1] * heads.query.dim(), dtype=torch.bool)
    most = heads.mask.amax(-1, keepdim=True)
    return ~most if most.dtype == torch.bool else most < _MASKED


def _for_each_row(tensor: Tensor, heads: Heads) -> Tensor:
    return tensor.new_zeros(*tensor.shape[:-1], 1, dtype=precision_of(heads))


def _squares(matrices: Tensor) -> Tensor:
    return matrices.square().sum(-1, keepdim=True)
