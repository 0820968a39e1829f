"""transformers runs fine-grained FP8 by NVIDIA's compute capability, also where Triton cannot compile its kernels."""

import inspect
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Entry, Evidence, Patch, Releases, Target, may_bypass, warn
from hf_rocm_patches.hardware import device_architecture
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches.transformers import TRANSFORMERS

_MODULE = "transformers.integrations.finegrained_fp8"


def linear(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """transformers multiplies without Triton wherever it finds a plain weight, so it is shown one."""
    if len(args) + len(kwargs) != 2 or not args or not _must_dequantize(getattr(args[0], "weight", None)):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.transformers.finegrained_fp8.plain import PlainLayer

    return original(PlainLayer(args[0], (*args, *kwargs.values())[1].dtype), *args[1:], **kwargs)


def expert_linear(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if len(args) < 4 or not _must_dequantize(args[2]):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.transformers.finegrained_fp8.plain import plain_weight

    experts, input, weight, scales, *rest = args
    return original(experts, input, plain_weight(weight, scales, input.dtype, experts), scales, *rest, **kwargs)


def all_experts_at_once(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """These have only Triton's kernels. The class's own forward takes the experts in turn, through `expert_linear`."""
    experts = argument(args, kwargs, 0, "self")
    if not _must_dequantize(getattr(experts, "down_proj", None)):
        return original(*args, **kwargs)
    from transformers.integrations.finegrained_fp8 import FP8Experts

    return inspect.unwrap(FP8Experts.forward)(*args, **kwargs)


def _must_dequantize(weight: Any) -> bool:
    import torch

    return isinstance(weight, torch.Tensor) and weight.dtype.itemsize == 1 and _kernels_do_not_compile(weight.device)


@compile_time_constant
def _kernels_do_not_compile(device: Any) -> bool:
    from hf_rocm_patches.patches.transformers._triton_fp8 import why_not_compiled

    # For weights on the CPU too, Triton compiles for the current GPU.
    architecture = device_architecture(device if device.type == "cuda" else None)
    obstacle = architecture and why_not_compiled(architecture, multiplies=True)
    if not (obstacle and may_bypass(PATCH.id)):
        return False
    warn(
        PATCH.id,
        f"{obstacle}, so FP8 weights are dequantized in every pass, which is slower. For speed at twice the memory, "
        "load an FP8 checkpoint with FineGrainedFP8Config(dequantize=True), which needs transformers 5",
    )
    return True


PATCH = Patch(
    id="finegrained-fp8",
    summary="Run fine-grained FP8 where Triton cannot compile its kernels",
    library=TRANSFORMERS,
    releases=Releases(since="4.55.0", tested_through="5.27.1"),
    bypasses=True,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="in a forward pass, where the installed Triton cannot compile FP8 kernels for the GPU",
    symptom=(
        "A fine-grained FP8 checkpoint, such as Qwen3-FP8 or DeepSeek-V3, loads, and its first forward pass fails "
        "inside Triton. With Triton 3.4 that happens on every GPU without FP8, such as the MI250X and the RX 7900."
    ),
    cause=(
        "transformers keeps the weights in FP8 wherever the compute capability is 8.9 or more, which is true of every "
        "AMD GPU. Whether its kernels compile depends on the architecture and on the release of Triton."
    ),
    # On an NVIDIA GPU the list of types begins with another.
    log_patterns=(r"type fp8e4nv not supported in this architecture\. The supported fp8 dtypes are \('fp8e(5|4b8)'",),
    upstream=(
        "https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/quantizers/"
        "quantizer_finegrained_fp8.py"
    ),
    wraps={
        f"{_MODULE}:FP8Linear.forward": linear,
        Target(f"{_MODULE}:FP8GroupedLinear.forward", optional=True): linear,
        Target(f"{_MODULE}:FP8Expert.linear", optional=True): expert_linear,  # Its name through 5.3.
        Target(f"{_MODULE}:FP8Experts.linear", optional=True): expert_linear,
        **{
            Entry(f"{_MODULE}:FP8ExpertsInterface._global_mapping", name, optional=True): all_experts_at_once
            for name in ("auto", "batched_mm", "grouped_mm")
        },
    },
)
