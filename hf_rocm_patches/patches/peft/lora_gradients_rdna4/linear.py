"""A linear layer whose weight gradient is a product of two matrices that both lie row by row."""

from collections.abc import Callable
from typing import Any

import torch

from hf_rocm_patches.engine import inform

_ID = "lora-gradients-rdna4"
_linear = torch._C._nn.linear
_16_BITS = (torch.bfloat16, torch.float16)


class WithSafeGradients(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not _linear or kwargs or _is_transformed() or (dtype := _dtype_at_risk(*args)) is None:
            return function(*args, **kwargs or {})
        inform(_ID, "LoRA's weight gradients use another layout of their product, since the usual one can fault")
        inputs, weight, bias = (tensor if tensor is None else tensor.to(dtype) for tensor in (*args, None)[:3])
        return _Linear.apply(inputs, weight, bias)


def _is_transformed() -> bool:
    """Traces and transforms get torch's own function. A layer inside the LoRA layer may be compiled by itself."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def _dtype_at_risk(inputs: Any, weight: Any, bias: Any = None) -> Any:
    """The 16-bit dtype in which this call would compute, if it trains a plain weight."""
    is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.ndim == 2 and not inputs.is_nested
    if not (is_plain and weight.requires_grad and torch.is_grad_enabled()):
        return None
    dtypes = {tensor.dtype for tensor in (inputs, weight, bias) if tensor is not None}
    if torch.is_autocast_enabled(weight.device.type) and dtypes <= {*_16_BITS, torch.float32}:
        dtypes = {torch.get_autocast_dtype(weight.device.type)}
    return dtypes.pop() if len(dtypes) == 1 and dtypes <= {*_16_BITS} else None


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Any, weight: Any, bias: Any) -> Any:
        context.save_for_backward(inputs, weight)
        output = _linear(inputs, weight, bias)
        return output.detach() if output._is_view() else output  # A view could not be changed in place afterwards.

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, Any, Any]:
        inputs, weight = context.saved_tensors
        wants_inputs, _, wants_bias = context.needs_input_grad
        rows, grad = inputs.reshape(-1, weight.shape[1]), grad.reshape(-1, weight.shape[0])
        # Only the narrow one, as wide as the rank, is copied.
        weight_gradient = _product(grad, rows) if weight.shape[0] <= weight.shape[1] else _product(rows, grad).t()
        input_gradient = grad.contiguous().mm(weight).view(inputs.shape) if wants_inputs else None
        return input_gradient, weight_gradient.contiguous(), grad.sum(0) if wants_bias else None


def _product(narrow: Any, wide: Any) -> Any:
    return narrow.t().contiguous().mm(wide)
