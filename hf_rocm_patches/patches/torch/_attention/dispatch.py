"""One kernel in torch's dispatcher, which offers each attention call to the patches and otherwise hands it on.

`torch.nn.functional.scaled_dot_product_attention` stays the object that it is. So TorchScript, dynamo, fx and tensor
subclasses recognise it as before, and every caller is served, however it came by the function.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keyset_full_after, _dispatch_library
from torch._C import _get_cudnn_sdp_enabled as _cudnn_is_on
from torch._C import _get_flash_sdp_enabled as _flash_is_on
from torch._C import _get_mem_efficient_sdp_enabled as _efficient_is_on

from hf_rocm_patches.hardware import Architecture, device_architecture
from hf_rocm_patches.patches.torch._attention import surroundings
from hf_rocm_patches.patches.torch._attention.call import OPERATOR, Call, redispatch
from hf_rocm_patches.patches.torch._attention.surroundings import PLAIN_TYPES, bits_of

Handler = Callable[[Call], Tensor | None]
"""Returns None for a call that it leaves to torch."""

_ARGUMENTS = ["query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa"]
_BACK_ENDS = _dispatch_keyset_full_after(DispatchKey.BackendSelect)
_handlers: dict[str, tuple[Handler, Callable[[Architecture], bool]]] = {}
_device_key = "CUDA"
_cpu_stands_for: Architecture | None = None
_library: Any = None


class _Route(NamedTuple):
    stock_keys: DispatchKeySet
    is_dense_on_device: bool
    passes_python: bool


_routes: dict[int, _Route] = {}


def add(patch_id: str, handler: Handler, concerns: Callable[[Architecture], bool]) -> None:
    if (arguments := [argument.name for argument in OPERATOR._schema.arguments]) != _ARGUMENTS:
        raise TypeError(f"torch's attention takes other arguments than this patch knows: {', '.join(arguments)}")
    _handlers[patch_id] = handler, concerns
    _refresh()


def remove(patch_id: str) -> None:
    _handlers.pop(patch_id, None)
    _refresh()


@functools.cache
def architecture_of(device: int) -> Architecture | None:
    """Takes a tensor's `get_device()`, so HIP has started."""
    return _cpu_stands_for if device < 0 else device_architecture(device)


def take_the_cpu_for(architecture: Architecture | None) -> None:
    """For reproducers and tests without such a GPU. The CPU too has a fused kernel and the math back end."""
    global _device_key, _cpu_stands_for
    _device_key, _cpu_stands_for = "CPU", architecture
    _routes.clear()
    architecture_of.cache_clear()
    _unregister()
    _refresh()


def _refresh() -> None:
    global _library
    _handlers_on.cache_clear()
    if not _handlers:
        _unregister()
    elif _library is None:
        # Not torch.library.Library, which would then refuse a kernel of the user's for the same operator.
        _library = _dispatch_library("IMPL", "aten", "")
        # Inference mode skips autograd's key. With a kernel at the device's own, export would stop decomposing.
        for key in (f"Autograd{_device_key}", "BackendSelect"):
            _library.impl("scaled_dot_product_attention", key, _kernel, True)


def _unregister() -> None:
    global _library
    if _library is not None:
        _library.reset()
        _library = None


@surroundings.untraced
def _kernel(
    keys: DispatchKeySet,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    stock_keys, is_dense_on_device, passes_python = _routes.get(keys.raw_repr()) or _route(keys)
    is_plain = is_dense_on_device and {type(query), type(key), type(value), type(attn_mask)} <= PLAIN_TYPES
    may_be_fused = _flash_is_on() or _efficient_is_on() or _cudnn_is_on()
    # Decoding on the math back end concerns neither patch, and is where a microsecond counts.
    if is_plain and not dropout_p and (may_be_fused or query.shape[-2:-1] != (1,)):
        call = Call(query, key, value, attn_mask, is_causal, scale, enable_gqa, stock_keys)
        if not passes_python or not surroundings.is_transformed():
            for handler in _handlers_on(query.get_device()):
                if (output := handler(call)) is not None:
                    return output
    return redispatch(
        stock_keys, query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _route(keys: DispatchKeySet) -> _Route:
    """Any other key stands for a nested, sparse, batched or otherwise unusual tensor, or for another device."""
    bits, python = keys.raw_repr(), bits_of("Python")
    usual = bits_of(_device_key, f"Autograd{_device_key}", "ADInplaceOrView", "BackendSelect") | python
    return _routes.setdefault(bits, _Route(keys & _BACK_ENDS, not bits & ~usual, bool(bits & python)))


@functools.cache
def _handlers_on(device: int) -> list[Handler]:
    architecture = architecture_of(device)
    return [handler for handler, concerns in _handlers.values() if architecture and concerns(architecture)]
