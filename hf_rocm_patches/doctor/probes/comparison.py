"""Holding a device's results to the CPU's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hf_rocm_patches.doctor.probes.results import Wrong

# The largest error, as a share of the largest expected value. fp32's leaves room for TF32.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def compare(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    actual, expected = actual.detach().cpu().double(), expected.detach().double()
    if not actual.isfinite().all():
        raise Wrong(f"{what} holds NaN or infinity")
    error = float((actual - expected).abs().max() / expected.abs().max())
    if not error <= tolerance:
        raise Wrong(f"{what} differs from the CPU's by {error:.2g} of its largest value, not {tolerance:g} at most")


def compare_both_ways(
    function: Callable[..., Any], reference: Callable[..., Any], inputs: Sequence[Any], device: str, dtype: Any
) -> None:
    """The output and each input's gradient, against float64 on the CPU from the same rounded inputs."""
    ours = [tensor.to(dtype).to(device, copy=True).requires_grad_() for tensor in inputs]
    exact = [tensor.to(dtype).to(torch.float64, copy=True).requires_grad_() for tensor in inputs]
    output, expected = function(*ours), reference(*exact)
    name = str(dtype).removeprefix("torch.")
    compare(f"the {name} output", output, expected, TOLERANCES[dtype])
    upstream = torch.randn(expected.shape).to(dtype)
    output.backward(upstream.to(device))
    expected.backward(upstream.double())
    for tensor, twin in zip(ours, exact, strict=True):
        compare(f"a {name} gradient", tensor.grad, twin.grad, TOLERANCES[dtype])
