"""The input's gradient comes from another kernel, which is right, and stays torch's."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from hf_rocm_patches.engine import warn
from hf_rocm_patches.hardware import device_architecture

_ID = "norm-gradients-rdna"
_FEWEST_ROWS = 64  # Below this, one thread sums a feature by itself.
_ELEMENTS_AT_ONCE = 1 << 23  # Bounds the float32 temporaries.
_is_wrong_on: dict[Any, bool] = {}


def layer_norm_backward(keys: Any, *args: Any) -> tuple[Any, ...]:
    kernel, keys = torch.ops.aten.native_layer_norm_backward.default, keys.remove(torch.DispatchKey.BackendSelect)
    grad, inputs, shape, mean, rstd, weight, bias, wanted = args
    if not (any(wanted[1:]) and _would_be_wrong(keys, grad, shape)):
        return kernel.redispatch(keys, *args)
    return (
        kernel.redispatch(keys, *args[:-1], [wanted[0], False, False])[0],
        _weight_gradient(grad, inputs, mean, rstd, weight) if wanted[1] else None,
        grad.reshape(-1, *shape).sum(0).to(bias.dtype) if wanted[2] else None,
    )


def rms_norm_backward(keys: Any, *args: Any) -> tuple[Any, ...]:
    kernel, keys = torch.ops.aten._fused_rms_norm_backward.default, keys.remove(torch.DispatchKey.BackendSelect)
    grad, inputs, shape, rstd, weight, wanted = args
    if not (wanted[1] and _would_be_wrong(keys, grad, shape)):
        return kernel.redispatch(keys, *args)
    input_gradient = kernel.redispatch(keys, *args[:-1], [wanted[0], False])[0]
    return input_gradient, _weight_gradient(grad, inputs, torch.zeros_like(rstd), rstd, weight)


def _weight_gradient(grad: Any, inputs: Any, mean: Any, rstd: Any, weight: Any) -> Any:
    total = torch.zeros(weight.numel(), dtype=torch.promote_types(rstd.dtype, torch.float32), device=grad.device)
    rows = max(1, _ELEMENTS_AT_ONCE // weight.numel())
    pieces = (tensor.reshape(rstd.numel(), -1).split(rows) for tensor in (grad, inputs, mean, rstd))
    for some_grad, some_inputs, some_mean, some_rstd in zip(*pieces, strict=True):
        total += (some_inputs - some_mean.to(total.dtype)).mul_(some_rstd).mul_(some_grad).sum(0)
    return total.to(weight.dtype).view(weight.shape)


def _would_be_wrong(keys: Any, grad: Any, shape: Sequence[int]) -> bool:
    if not keys.has(torch.DispatchKey.CUDA) or grad.numel() < max(1, _FEWEST_ROWS * math.prod(shape)):
        return False
    if (is_wrong := _is_wrong_on.get(grad.device)) is None:
        architecture = device_architecture(grad.device.index)
        is_wrong = architecture is not None and architecture.is_rdna
        if not (is_wrong and grad.is_cuda and torch.cuda.is_current_stream_capturing()):  # A trial has to wait for it.
            is_wrong = _is_wrong_on[grad.device] = is_wrong and _fails_trial(keys, grad.device)
    if is_wrong:
        warn(
            _ID,
            "on this GPU, this torch's kernel gets the weight and bias gradients of LayerNorm and RMSNorm wrong, so "
            "they are computed by slower means. torch 2.13 mends the kernel",
        )
    return is_wrong


def _fails_trial(keys: Any, device: Any) -> bool:
    """AMD's later builds of 2.12 have the fix, and nothing in their version says so."""
    rows, features = 256, 128
    column = torch.arange(1, features + 1, dtype=torch.float32, device=device)
    grad, statistic = column.repeat(rows, 1), column.new_ones(rows, 1)
    arguments = (grad, grad, [features], statistic, statistic, column, column, [False, False, True])
    return not torch.ops.aten.native_layer_norm_backward.default.redispatch(keys, *arguments)[2].equal(column * rows)
