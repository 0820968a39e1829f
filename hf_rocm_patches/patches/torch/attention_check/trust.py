"""Each kind of fused call is on trial at first. Then it is left to torch for good, or goes to the blocks for good."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from hf_rocm_patches.engine import warn_here
from hf_rocm_patches.patches.torch._attention import blocks, surroundings
from hf_rocm_patches.patches.torch._attention.call import MATH, Call, copy_of_mask, differentiate, own_saved_tensors
from hf_rocm_patches.patches.torch.attention_check.comparison import Verdict, are_finite, judge_gradients, judge_output

_ID = "attention-check"
CHECKS = 8
"""Of outputs, and as many of gradients. A fault in half of the calls gets through them once in 256 times."""
MOST_ATTEMPTS = 64
"""A check on zeros or NaN shows nothing and does not count. A job that has only those still stops paying for them."""

Results = Sequence[Tensor | None]


class _Tally:
    passed = attempts = 0
    is_full = False

    def count(self, verdict: Verdict) -> None:
        self.passed += verdict is Verdict.RIGHT
        self.attempts += 1
        self.is_full = self.passed >= CHECKS or self.attempts >= MOST_ATTEMPTS


class _Kind:
    def __init__(self) -> None:
        self.outputs, self.gradients = _Tally(), _Tally()
        self.is_wrong = self.has_passed = False
        self.awaiting_recomputation = weakref.WeakSet[Any]()
        """Checkpointing needs a call to save the same tensors again, so the trial lasts as long as these do."""

    def is_trusted(self, call: Call) -> bool:
        if self.is_wrong or not self.outputs.is_full:
            return False
        if not self.has_passed and self.gradients.is_full and not self.awaiting_recomputation:
            # A checkpoint's other branches recompute a call even after its own backward pass.
            self.has_passed = not surroundings.may_be_recomputing()
        return self.has_passed or not call.trains


_kinds = defaultdict[Hashable, _Kind](_Kind)
_warned_of: set[str] = set()


def attend_unless_trusted(call: Call) -> Tensor | None:
    if (backend := call.backend()) is None or backend == MATH:
        return None
    kind = _kinds[_features(call, backend)]
    if kind.is_trusted(call) or not call.is_supported() or surroundings.is_transformed():
        return None
    is_selective = surroundings.is_checkpointed_selectively()
    # Without a node in the graph, nothing would keep a selective checkpoint's two passes on the same path.
    if not kind.is_wrong and (surroundings.is_capturing(call.query) or (is_selective and not call.trains)):
        return None
    with surroundings.unseen_by_modes() if is_selective else nullcontext():
        if not call.trains:
            return _output(kind, backend, call, call.on_stock)
        # The kernels keep a converted copy of a boolean mask, so the caller is free to overwrite its own.
        mask = copy_of_mask(call.mask) if call.mask is not None and call.mask.dtype == torch.bool else call.mask
        return _AttentionOnTrial.apply(call.query, call.key, call.value, mask, call, kind, backend)


def _features(call: Call, backend: int) -> Hashable:
    query, key, value, mask, is_causal, _, _, _ = call
    shape, value_shape = query.shape, value.shape
    heads = (shape[-1], value_shape[-1], shape[-3] == value_shape[-3])
    layout = (query.stride()[-2], key.stride()[-2], value.stride()[-2], key.is_contiguous(), value.is_contiguous())
    masking = is_causal if mask is None else (mask.dtype, mask.requires_grad, mask.shape[-3:-2] == shape[-3:-2])
    return query.get_device(), backend, query.dtype, heads, layout, masking


class _AttentionOnTrial(torch.autograd.Function):
    """Saves its inputs alone, whatever the verdict is or turns out to be. The backward pass runs the kernel anew."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, call: Call, kind: _Kind, backend: int
    ) -> Tensor:
        ctx.save_for_backward(query, key, value, mask)
        ctx.call, ctx.kind, ctx.backend = call.with_tensors([None] * 4), kind, backend
        if surroundings.saved_tensors_are_hooked():
            kind.awaiting_recomputation.update([ctx, *surroundings.open_checkpoints()])

        def kernel() -> Tensor:
            with torch.enable_grad(), own_saved_tensors():  # torch has other kernels for calls that do not train.
                return call.on_stock().detach()

        return _output(kind, backend, call, kernel)

    @staticmethod
    @surroundings.untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        call, kind, needed = ctx.call.with_tensors(ctx.saved_tensors), ctx.kind, ctx.needs_input_grad[:4]
        plain = partial(blocks.gradients, call, upstream, needed, blocks.at_least_float32(upstream.dtype))
        if torch.compiler.is_dynamo_compiling():  # Compiled autograd cannot trace a backward pass within this one.
            return *plain(), None, None, None
        if not surroundings.backward_keeps_the_graph():
            kind.awaiting_recomputation.discard(ctx)

        def as_in_the_forward_pass(call: Call) -> Tensor:
            with nullcontext() if call.backend() == ctx.backend else sdpa_kernel(SDPBackend(ctx.backend)):
                return call.on_stock()

        found = _checked(
            kind,
            kind.gradients if surroundings.is_ordinary_backward(upstream) else None,
            ctx.backend,
            call,
            kernel=lambda: differentiate(as_in_the_forward_pass, call, upstream, needed),
            judge=lambda found, turn: judge_gradients(call, upstream, found, turn),
            plain=plain,
        )
        return *found, None, None, None


def _output(kind: _Kind, backend: int, call: Call, kernel: Callable[[], Tensor]) -> Tensor:
    precision = blocks.at_least_float32(call.query.dtype)
    [output] = _checked(
        kind,
        kind.outputs,
        backend,
        call,
        kernel=lambda: [kernel()],
        judge=lambda found, turn: judge_output(call, found[0], turn),
        plain=lambda: [blocks.attend(call, precision, _laid_out_as_the_kernel_would(call, backend))],
    )
    return output


def _checked(
    kind: _Kind,
    tally: _Tally | None,
    backend: int,
    call: Call,
    *,
    kernel: Callable[[], Results],
    judge: Callable[[Results, int], Verdict],
    plain: Callable[[], Results],
) -> Results:
    if kind.is_wrong:
        return plain()
    if tally is None or tally.is_full or surroundings.is_capturing(call.query):
        return kernel()
    can_tell = are_finite(call[:3])  # This also raises an error that an earlier operation has left behind.
    try:
        found = kernel()
        are_finite(found)  # A kernel that fails to launch leaves its error to the next operation.
    except RuntimeError as error:
        if _is_out_of_memory(error) or "returned nan values" in str(error):  # The second is anomaly detection.
            raise
        fault = "failed with " + repr(str(error).partition("\n")[0])
    else:
        if (verdict := _verdict(judge, found, tally.attempts) if can_tell else Verdict.UNKNOWN) is not Verdict.WRONG:
            tally.count(verdict)
            return found
        fault = f"gave {'a wrong result' if tally is kind.outputs else 'wrong gradients'}"
        del found
    replacement = plain()  # If this raises too, the kernel was not to blame.
    kind.is_wrong = True
    _warn(call, backend, fault)
    return replacement


def _verdict(judge: Callable[[Results, int], Verdict], found: Results, turn: int) -> Verdict:
    try:
        with torch.no_grad(), surroundings.without_autocast(), surroundings.unseen_by_modes():
            return judge(found, turn)
    except RuntimeError as error:
        if _is_out_of_memory(error):  # The call itself fitted.
            return Verdict.UNKNOWN
        raise


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error).lower()


def _laid_out_as_the_kernel_would(call: Call, backend: int) -> Tensor:
    """Callers `view` the result."""
    shape = blocks.output_shape(call)
    if backend != int(SDPBackend.EFFICIENT_ATTENTION) and shape == call.query.shape:
        return torch.empty_like(call.query)
    order = (*range(len(shape) - 3), len(shape) - 2, len(shape) - 3, len(shape) - 1)
    return torch.empty_permuted(shape, order, dtype=call.query.dtype, device=call.query.device)


def _warn(call: Call, backend: int, fault: str) -> None:
    name, dtype = SDPBackend(backend).name.lower().replace("_", " "), str(call.query.dtype).removeprefix("torch.")
    if (kernel := f"torch's {name} for {dtype} heads of {call.query.size(-1)}") not in _warned_of:
        _warned_of.add(kernel)
        warn_here(_ID, f"{kernel} {fault}, so calls of this kind are now computed in blocks, which is slower")
