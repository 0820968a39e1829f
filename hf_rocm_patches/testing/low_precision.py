"""What the reproducers share in which a library misjudges a GPU's number formats."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hf_rocm_patches.hardware import ARCHITECTURES, Architecture, Fp8
from hf_rocm_patches.testing.reproducer import BugReproduced, bug_raises
from hf_rocm_patches.testing.simulation import fake_gpu, fake_rocm_build, real_amd_gpu
from hf_rocm_patches.testing.supervision import claim_gpu, suspect_step

# Within what FP8's three bits of mantissa allow. Mixing up its two formats doubles or halves every value.
_FP8_TOLERANCE = 0.1
_FP8_REFUSED = r"(?i)_scaled_mm|float8|e4m3|HIPBLAS_STATUS_NOT_SUPPORTED|valid hipblaslt solution"


class Gpu(NamedTuple):
    name: str
    device: str
    """Where to compute: on the CPU if the GPU is only faked."""


def affected_gpu(is_affected: Callable[[Architecture], bool], *, else_fake: str, imports: Sequence[str] = ()) -> Gpu:
    """The real GPU, claimed, or else a faked one. `imports` come after a fake, but before a claim makes others wait."""
    real = real_amd_gpu()
    gpu = Gpu(real.name, "cuda") if real and is_affected(real) else Gpu(else_fake, "cpu")
    if gpu.device == "cpu":
        fake_amd_gpu(else_fake)
    for module in imports:
        importlib.import_module(module)
    if gpu.device == "cuda":
        claim_gpu()
    return gpu


def fake_amd_gpu(name: str) -> None:
    import torch

    fake_rocm_build()  # Even on a real one, whose ROCm may be too old for the faked GPU.
    fake_gpu(name)
    # Where there is a GPU, bitsandbytes looks this up as it is imported, and diffusers imports it if it can.
    vars(torch._C).setdefault("_cuda_getCurrentRawStream", lambda _device: 0)


def as_if_on_gpu(tensor: Any) -> Any:
    """The same values, in a tensor that says it is on the GPU."""
    import torch

    return tensor.as_subclass(type("OnGpu", (torch.Tensor,), {"is_cuda": True}))


def unless_fp8_matmul(module: Any, inputs: Any) -> Any:
    """The module's output, or None if it reaches for torch's FP8 matmul, which is then not run."""
    import torch

    class Reached(Exception):
        pass

    class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,unused-ignore]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if "scaled_mm" in function.__name__:
                raise Reached
            return function(*args, **kwargs or {})

    try:
        with Watch():
            return module(inputs)
    except Reached:
        return None


def chose_missing_kernel(decision: str, gpu: Gpu) -> BugReproduced:
    """A CPU runs any FP8 matmul, so what can be shown is the decision. The message names what follows from it."""
    consequence = {
        Fp8.FNUZ: "which has only the fnuz formats",
        Fp8.OCP: "whose FP8 this build of torch cannot use",
        None: 'where the first matmul would raise "torch._scaled_mm is only supported on CUDA devices with compute '
        'capability >= 9.0 or 8.9, or ROCm MI300+"',
    }[ARCHITECTURES[gpu.name].fp8]
    return BugReproduced(f"{decision} on {gpu.name}, {consequence}", observed="decision")


def run_chosen_kernel(decision: str, gpu: Gpu, matmul: Callable[[], Any], expected: Any) -> str:
    """Where the library has chosen FP8 for a GPU that lacks it: a real one gets to show what comes of that."""
    if gpu.device == "cpu":
        raise chose_missing_kernel(decision, gpu)
    with bug_raises((RuntimeError, ValueError), _FP8_REFUSED, observed="failure"), suspect_step("the FP8 matmul"):
        actual = matmul()
    if (error := relative_error(actual, expected)) >= _FP8_TOLERANCE:
        raise BugReproduced(f"{decision} on {gpu.name}, and its output is {error:.0%} off", observed="failure")
    return f"{decision} on {gpu.name}, and the FP8 matmul ran and was right"


def require_close(actual: Any, expected: Any) -> None:
    if (error := relative_error(actual, expected)) >= _FP8_TOLERANCE:
        raise AssertionError(f"the output is {error:.0%} away from that of the unquantized weights")


def relative_error(actual: Any, expected: Any) -> float:
    """The norm of the difference as a share of the expected norm. NaN counts as infinite."""
    expected = expected.float().cpu()
    error = (actual.float().cpu() - expected).norm() / expected.norm()
    return float("inf") if error.isnan() else error.item()
