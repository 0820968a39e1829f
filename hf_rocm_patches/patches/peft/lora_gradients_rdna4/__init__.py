"""On RDNA4, hipBLASLt's kernels for a LoRA weight's gradient read past the end of an operand, and can fault the GPU."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target
from hf_rocm_patches.hardware import device_architecture, may_have_gpu, torch_build
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.peft import PEFT

_FIRST_ROCM, _LAST_ROCM = (7, 2), (10, 0)


def forward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    torch, inputs = sys.modules["torch"], argument(args, kwargs, 1, "x")
    if torch.compiler.is_compiling() or not (torch.is_grad_enabled() and isinstance(inputs, torch.Tensor)):
        return original(*args, **kwargs)
    if not (inputs.is_cuda and _is_affected(inputs.device.index)):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.peft.lora_gradients_rdna4.linear import WithSafeGradients

    with WithSafeGradients():
        return original(*args, **kwargs)


@functools.cache
def _is_affected(device_index: int | None) -> bool:
    release = build.rocm_release if (build := torch_build()) else None
    if release is None or not _FIRST_ROCM <= release <= _LAST_ROCM:
        return False
    architecture = device_architecture(device_index)
    return architecture is not None and architecture.family == "RDNA4"


def _may_have_rdna4() -> bool:
    return may_have_gpu(lambda gpu: gpu.family == "RDNA4")


PATCH = Patch(
    id="lora-gradients-rdna4",
    summary="Keep LoRA's weight gradients off the hipBLASLt kernels that fault RDNA4",
    library=PEFT,
    releases=Releases(since="0.14.0", tested_through="0.22.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=_may_have_rdna4,
    wraps={
        Target(f"peft.tuners.lora.{layer}.forward", optional=layer != "layer:Linear", only_if=_may_have_rdna4): forward
        for layer in ("layer:Linear", "bnb:Linear4bit", "bnb:Linear8bitLt", "gptq:GPTQLoraLinear", "awq:AwqLoraLinear")
    },
    when="on RDNA4 with ROCm 7.2 to 10.0, for LoRA layers that train in 16 bits",
    symptom=(
        "On an RX 9060, RX 9070 or R9700, LoRA training ends at some step with `Memory access fault by GPU`, or resets "
        "the GPU. The step changes with the order of the data."
    ),
    cause=(
        "A weight's gradient is a product with one operand transposed. hipBLASLt's 16-bit kernels for that load it "
        "with `global_load_tr`, which has no bounds, and pass its end when it is as narrow as a LoRA rank. That faults "
        "if the tensor happens to end where the mapped memory does."
    ),
    upstream="https://github.com/ROCm/rocm-libraries/issues/7992",
)
