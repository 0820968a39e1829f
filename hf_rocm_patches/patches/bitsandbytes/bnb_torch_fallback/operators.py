"""Each operator's GPU code runs as it is, up to its native call. Where that is refused, torch's version takes over."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from hf_rocm_patches.engine import warn
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.bitsandbytes.bnb_torch_fallback.native import REMEDY, NoKernel

Kernel = Callable[..., Any]

is_falling_back = ContextVar("is_falling_back", default=False)
_OPTIMIZER_8BIT = "bitsandbytes::optimizer_update_8bit_blockwise"  # Its version for the CPU is plain torch.
_in_torch: dict[str, Kernel] = {}


def with_fallback(operator: str, backend: str, *, kernel: Kernel) -> Kernel:
    """What to register in place of `kernel`."""
    if backend == "default" or (operator, backend) == (_OPTIMIZER_8BIT, "cpu"):
        adapter = _ADAPTERS.get(operator)
        _in_torch[operator] = functools.partial(adapter, kernel) if adapter else kernel
    if backend != "cuda":
        return kernel

    @functools.wraps(kernel)
    def native_or_torch(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except NoKernel as refusal:
            if (fallback := _fallback(operator, args, kwargs)) is None:
                raise
            warn(
                "bnb-torch-fallback",
                f"bitsandbytes {refusal.why}, so it runs its slower torch implementations. {REMEDY}",
            )
        # Only here has the traceback let go of the buffers that the kernel allocated.
        before = is_falling_back.set(True)
        try:
            return fallback(*args, **kwargs)
        finally:
            is_falling_back.reset(before)

    return native_or_torch


def _fallback(operator: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Kernel | None:
    if operator == _OPTIMIZER_8BIT and argument(args, kwargs, 18, "skip_zeros"):  # It would be ignored.
        return None
    if operator not in _in_torch and (without_out := _in_torch.get(operator.removesuffix(".out"))):
        return functools.partial(_into_last_argument, without_out)
    return _in_torch.get(operator)


def _into_last_argument(kernel: Kernel, *args: Any) -> None:
    *inputs, out = args
    out.copy_(kernel(*inputs).reshape(out.shape))


def _without_autocast(kernel: Kernel, left: Any, *others: Any) -> Any:
    """torch's version multiplies the integers as floats, whose sums would overflow autocast's float16."""
    with torch.autocast(left.device.type, enabled=False):
        return kernel(left, *others)


def _on_a_copy_in_rows(kernel: Kernel, values: Any, threshold: float = 0.0) -> Any:
    """torch's version takes only a matrix. It also writes to it, which autograd would take for a change."""
    rows = values.reshape(-1, values.shape[-1])
    quantized, *rest = kernel(rows.clone() if threshold else rows, threshold)
    return quantized.view(values.shape), *rest


def _in_the_same_shape(kernel: Kernel, values: Any, *others: Any, **options: Any) -> Any:
    """torch's version returns a matrix."""
    return kernel(values, *others, **options).view(values.shape)


_ADAPTERS: dict[str, Kernel] = {
    "bitsandbytes::int8_mm_dequant": _in_the_same_shape,
    "bitsandbytes::int8_linear_matmul": _without_autocast,
    "bitsandbytes::int8_linear_matmul.out": _without_autocast,
    "bitsandbytes::int8_vectorwise_quant": _on_a_copy_in_rows,
}
