"""A device for the attention reproducers, the plain computation, and fused kernels with a fault put in."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hf_rocm_patches.hardware import ARCHITECTURES, Architecture, is_rocm_available, may_have_gpu
from hf_rocm_patches.testing import BugReproduced, claim_gpu, fake_sysfs, real_amd_gpu, simulated
from hf_rocm_patches.testing.simulation import write_rocm_torch

Fault = Callable[[Sequence[Any], Sequence[Any]], object]
"""Gets a kernel's results, which it may change in place, and its arguments."""

_FUSED = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")


def device_that(suits: Callable[[Architecture], bool], stand_in: str) -> str:
    """This machine's GPU, or else the CPU in the place of a `stand_in`. The patches decide as torch is imported."""
    if not is_rocm_available():
        sys.path.insert(0, str(write_rocm_torch(Path("rocm").resolve())))
        simulated.append("a ROCm build")
    if simulated or not may_have_gpu(suits):
        fake_sysfs([stand_in])
    elif (gpu := real_amd_gpu()) and suits(gpu):
        claim_gpu()
        return "cuda"
    return cpu_in_the_place_of(stand_in)


def cpu_in_the_place_of(architecture: str) -> str:
    import torch  # noqa: F401 - first, since its import loads the patches, and they the module below

    from hf_rocm_patches.patches.torch._attention.dispatch import take_the_cpu_for

    take_the_cpu_for(ARCHITECTURES[architecture])
    simulated.append(architecture)
    return "cpu"


def causal_attention_is_right(inputs: Sequence[Any], output: Any, tolerance: float) -> None:
    """Runs the backward pass, and holds the last head's output and gradients to float64 on the CPU."""
    import torch

    upstream = torch.randn(output.shape).to(output)
    found = [output, *torch.autograd.grad(output, inputs, upstream)]
    query, key, value = exact = [tensor[0, -1].detach().cpu().double().requires_grad_() for tensor in inputs]
    future = torch.ones(len(query), len(key), dtype=torch.bool).triu(1)
    plain = (query @ key.T / query.size(-1) ** 0.5).masked_fill(future, -torch.inf).softmax(-1) @ value
    expected = [plain, *torch.autograd.grad(plain, exact, upstream[0, -1].cpu().double())]
    names = ("the output", "the query's gradient", "the key's gradient", "the value's gradient")
    for name, ours, right in zip(names, found, expected, strict=True):
        if not (error := ((ours[0, -1].cpu() - right).norm() / right.norm()).item()) < tolerance:
            raise BugReproduced(f"{name} is off by {error:.0%}, and nothing was raised")


@contextmanager
def faulty_kernels(forward: Fault | None = None, backward: Fault | None = None) -> Iterator[None]:
    """torch's own fused kernels run, and the fault then works on what they return."""
    import torch

    back_ends = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def kernel(operator: Any, fault: Fault, keys: Any, *args: Any, **kwargs: Any) -> Any:
        results = operator.redispatch(keys & back_ends, *args, **kwargs)
        fault(results, args)
        return results

    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in _FUSED:
            for suffix, fault in (("", forward), ("_backward", backward)):
                if fault:
                    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{name}{suffix}").default
                    library.impl(operator, partial(kernel, operator, fault), "BackendSelect", with_keyset=True)
        yield
