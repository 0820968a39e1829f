"""One call of `scaled_dot_product_attention` without dropout, and what torch itself does with it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, _fused_sdp_choice, _scaled_dot_product_attention_math
from torch._C import DispatchKeySet, _dispatch_has_kernel_for_dispatch_key
from torch.nn.attention import SDPBackend

from hf_rocm_patches.patches.torch._attention import surroundings

OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
MATH = int(SDPBackend.MATH)
redispatch = OPERATOR._handle.redispatch_boxed
Gradients = Sequence[Tensor | None]
"""Of the query, the key, the value and the mask. None for those that need none."""


class Call(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    is_causal: bool
    scale: float | None
    enable_gqa: bool
    stock_keys: DispatchKeySet
    """Where the dispatcher has torch's own implementation."""

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self.query, self.key, self.value, self.mask

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> "Call":
        return Call._make([*tensors, *self[4:]])

    @property
    def trains(self) -> bool:
        is_recorded = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        return is_recorded and any(tensor is not None and tensor.requires_grad for tensor in self.tensors)

    def backend(self) -> int | None:
        """The SDPBackend that torch would take. None where it would raise."""
        query, key, value, mask, is_causal, _, enable_gqa, _ = self
        try:
            if not surroundings.count_modes():
                return _fused_sdp_choice(query, key, value, mask, 0.0, is_causal, enable_gqa=enable_gqa)
            with surroundings.unseen_by_modes():
                return _fused_sdp_choice(query, key, value, mask, 0.0, is_causal, enable_gqa=enable_gqa)
        except (RuntimeError, IndexError):
            return None

    def on_stock(self) -> Tensor:
        query, key, value, mask, is_causal, scale, enable_gqa, keys = self
        return redispatch(keys, query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)

    def on_math(self) -> Tensor:
        query, key, value, mask, is_causal, scale, enable_gqa, _ = self
        mask = None if mask is None else additive(mask, query.dtype)
        options = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
        return _scaled_dot_product_attention_math(query, key, value, mask, **options)[0]

    def is_supported(self) -> bool:
        """Whether the blocks can compute it. False for every call that torch refuses, so that the error is torch's."""
        query, key, value, mask = self.query, self.key, self.value, self.mask
        if _dispatch_has_kernel_for_dispatch_key(OPERATOR.name(), query.device.type.upper()):
            return False  # Another package has replaced torch's attention.
        if any(tensor is not None and (tensor.device != query.device or not tensor.numel()) for tensor in self.tensors):
            return False
        if not (query.dtype == key.dtype == value.dtype and query.dtype in _FLOATS and self._shapes_fit()):
            return False
        if mask is None:
            return True
        scores = (*map(max, query.shape[:-2], key.shape[:-2]), query.size(-2), key.size(-2))
        sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
        fits = mask.dim() <= len(scores) and all(size in (1, wanted) for size, wanted in sizes)
        return fits and mask.dtype in (torch.bool, torch.float32, query.dtype) and not self.is_causal

    def _shapes_fit(self) -> bool:
        query, key, value = self.query.shape, self.key.shape, self.value.shape
        if len(query) != len(key) or len(query) < 2 + self.enable_gqa or key[:-1] != value[:-1] or query[-1] != key[-1]:
            return False
        heads, key_heads = (query[-3], key[-3]) if len(query) > 2 else (1, 1)
        heads_fit = heads % key_heads == 0 if self.enable_gqa else key_heads in (1, heads)
        return heads_fit and all(1 in sizes or sizes[0] == sizes[1] for sizes in zip(query[:-3], key[:-3], strict=True))


_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(mask, 0.0, mask.new_full((), -torch.inf, dtype=dtype)) if mask.dtype == torch.bool else mask


def copy_of_mask(mask: Tensor) -> Tensor:
    """What was expanded is copied once, unless each of its elements needs a gradient."""
    if mask.requires_grad:
        return mask.clone()
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride())].clone().expand(mask.shape)


def differentiate(attend: Callable[[Call], Tensor], call: Call, upstream: Tensor, needed: Sequence[bool]) -> Gradients:
    """From inside a backward pass: the gradients that autograd gives for `attend`, which runs once more for that."""
    create_graph = torch.is_grad_enabled()
    recording = torch.inference_mode(False)  # Unlike `enable_grad`, also where the backward pass began in that mode.
    with recording, surroundings.without_autocast(), own_saved_tensors(), surroundings.unseen_by_modes():
        # Aliases, since the query may be the key, and hooks on the user's tensors must run once.
        inputs = [tensor if tensor is None else tensor[...] for tensor in call.tensors]
        wanted = [tensor for tensor, is_needed in zip(inputs, needed, strict=True) if is_needed and tensor is not None]
        for tensor in wanted:
            if not tensor.requires_grad:  # A parameter that was frozen after the forward pass.
                tensor.requires_grad_()
        output = attend(call.with_tensors(inputs))
    found = iter(torch.autograd.grad(output, wanted, upstream, create_graph=create_graph))
    return [next(found) if is_needed else None for is_needed in needed]


def own_saved_tensors() -> AbstractContextManager[None]:
    """A checkpoint around the call must not count what a graph of ours saves."""
    if surroundings.saved_tensors_are_hooked():
        return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    return nullcontext()
