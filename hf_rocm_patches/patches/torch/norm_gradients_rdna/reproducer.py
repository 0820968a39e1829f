"""On RDNA, compares LayerNorm's gradients with the CPU's. Without a GPU, a stand-in kernel has the reported fault."""

from typing import Any

from hf_rocm_patches.patches.torch._job_reproduction import made_up_machine, output_of
from hf_rocm_patches.testing import (
    BugReproduced,
    Reproducer,
    claim_gpu,
    fake_gpu,
    real_amd_gpu,
    relative_error,
    simulated,
)

TOLERANCE = 1e-3


def with_faulty_gpu_kernel(operator: Any, right: Any) -> Any:
    """For as long as the result is held, the operator's kernel for the GPU is `right` with every other feature lost."""
    import torch

    def kernel(*args: Any) -> tuple[Any, ...]:
        input_gradient, *sums = right(*args)
        for tensor in sums:
            if tensor is not None:
                tensor.view(-1)[1::2] = 0
        return input_gradient, *sums

    library = torch.library.Library("aten", "IMPL")
    library.impl(operator, kernel, "CUDA")
    return library


def as_on_the_gpu(operator: Any, *args: Any) -> Any:
    import torch

    keys, on_the_way = torch.DispatchKeySet(torch.DispatchKey.CUDA), torch.DispatchKey.BackendSelect
    return operator.redispatch(
        keys.add(on_the_way) if operator.has_kernel_for_dispatch_key(on_the_way) else keys, *args
    )


def largest_error(*, on_a_real_gpu: bool) -> float:
    import torch

    backward = torch.ops.aten.native_layer_norm_backward.default
    (grad, inputs), (weight, bias) = torch.randn(2, 512, 256), torch.randn(2, 256)
    _, mean, rstd = torch.native_layer_norm(inputs, [256], weight, bias, 1e-5)
    args = (grad, inputs, [256], mean, rstd, weight, bias, [True] * 3)
    if on_a_real_gpu:
        found = backward(*(value.cuda() if isinstance(value, torch.Tensor) else value for value in args))
    else:
        fake_gpu("gfx1151")
        _held = with_faulty_gpu_kernel(backward, backward)
        found = as_on_the_gpu(backward, *args)
    return max(map(relative_error, found, backward(*args)))


def run() -> str:
    if is_real := bool((gpu := real_amd_gpu()) and gpu.is_rdna):
        claim_gpu()
        error = largest_error(on_a_real_gpu=True)
    else:
        job = f"from {__name__} import largest_error; print(largest_error(on_a_real_gpu=False))"
        error = float(output_of(job, **made_up_machine(["gfx1151"])))
        simulated.append("the GPU's kernel, with the reported fault")
    if error > TOLERANCE:
        wrong = f"LayerNorm's gradients are {error:.0%} off"
        raise BugReproduced(wrong, observed="failure" if is_real else "workaround")
    return "LayerNorm's gradients are the CPU's"


REPRODUCER = Reproducer(run=run, side_by_side=True)
