"""Attention and its gradients, one block of scores at a time, in the math back end's precision."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hf_rocm_patches.patches.torch._attention import mixed_products, surroundings
from hf_rocm_patches.patches.torch._attention.call import Call, Gradients, differentiate
from hf_rocm_patches.patches.torch._attention.tiling import Heads, Run, grouped, runs


def precision_of(call: Call) -> torch.dtype:
    """What the math back end would compute in."""
    dtype = call.query.dtype
    return dtype if torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed() else at_least_float32(dtype)


def output_shape(call: Call) -> tuple[int, ...]:
    return *map(max, call.query.shape[:-2], call.key.shape[:-2]), call.query.size(-2), call.value.size(-1)


def attend(call: Call, precision: torch.dtype, output: Tensor | None = None) -> Tensor:
    """Outside autograd. The result is contiguous, unless an `output` of another layout is given."""
    output = call.query.new_empty(output_shape(call)) if output is None else output
    with torch.no_grad():
        forward(_heads(call, precision), grouped(output, call), precision)
    return output


def gradients(call: Call, upstream: Tensor, needed: Sequence[bool], precision: torch.dtype) -> Gradients:
    if torch.compiler.is_dynamo_compiling():  # Compiled autograd, which can trace nothing but the blocks themselves.
        found = backward(Heads.of(call), grouped(upstream, call), needed, precision)
    elif surroundings.is_ordinary_backward(upstream):
        with surroundings.without_autocast():
            found = backward(_heads(call, precision), grouped(upstream, call), needed, precision)
    else:
        return differentiate(Call.on_math, call, upstream, needed)
    # Autograd itself sums over a batch that was broadcast, and casts the mask's gradient.
    return [
        it if it is None else it.flatten(-4, -3)[(0,) * (it.dim() - 1 - tensor.dim())]
        for it, tensor in zip(found, (*call[:3], call.query if call.mask is None else call.mask), strict=True)
    ]


def _heads(call: Call, precision: torch.dtype) -> Heads:
    is_mixed = precision != call.query.dtype and mixed_products.are_better_for(call.query)
    return Heads.of(call)._replace(takes_mixed_products=is_mixed)


def forward(heads: Heads, output: Tensor, precision: torch.dtype) -> None:
    for run in runs(heads, precision):
        for block in run.blocks:
            weights = run.weights(run.scores(run.take(heads.query, block), block))
            run.put(output, block.rows, torch.bmm(weights, run.value[:, block.keys]))
            del weights


def backward(heads: Heads, upstream: Tensor, needed: Sequence[bool], precision: torch.dtype) -> Gradients:
    """In the form of `heads`."""
    dtypes = (None, None, None, at_least_float32(precision))  # A mask's gradient may be a sum over many blocks.
    found = [
        torch.zeros_like(tensor, dtype=dtype) if is_needed else None
        for tensor, dtype, is_needed in zip(heads[:4], dtypes, needed, strict=True)
    ]
    for run in runs(heads, precision):
        _backward_of_run(run, heads, upstream, found)
    return found


def _backward_of_run(run: Run, heads: Heads, upstream: Tensor, found: Gradients) -> None:
    of_query, of_key, of_value, of_mask = found
    key_sum, value_sum = (torch.zeros_like(it, dtype=at_least_float32(it.dtype)) for it in (run.key, run.value))
    for block in run.blocks:
        query, of_output = run.take(heads.query, block), run.take(upstream, block)
        weights = run.weights(run.scores(query, block))
        if of_value is not None:
            _add_product(value_sum[:, block.keys], weights.mT, of_output.to(run.precision))
        of_scores = _through_softmax(weights, run.times_values(of_output, block))
        del weights
        if of_query is not None:
            run.put(of_query, block.rows, torch.bmm(of_scores, run.key[:, block.keys]))
        if of_key is not None:
            _add_product(key_sum[:, block.keys], of_scores.mT, query.to(run.precision))
        if of_mask is not None:
            place = run.scores_in(of_mask, block)
            place.add_(run.by_head(of_scores).sum_to_size(place.shape))
        del of_scores
    if of_key is not None:
        run.put(of_key, slice(key_sum.size(1)), key_sum.mul_(heads.scale))
    if of_value is not None:
        run.put(of_value, slice(value_sum.size(1)), value_sum)


def _through_softmax(weights: Tensor, of_weights: Tensor) -> Tensor:
    """In place: torch's own formula would hold two more blocks."""
    products = of_weights.mul_(weights)
    return products.addcmul_(weights, products.sum(-1, keepdim=True), value=-1)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.baddbmm_(left, right)
    else:
        total.add_(torch.bmm(left, right))


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32
