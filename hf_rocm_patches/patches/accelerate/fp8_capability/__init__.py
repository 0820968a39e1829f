"""accelerate reads AMD's ISA version as an NVIDIA compute capability, so every AMD GPU seems to have FP8."""

import os
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, warn
from hf_rocm_patches.hardware import may_have_gpu
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._fp8 import SCALED_MM_REFUSED, gpu_without_fp8
from hf_rocm_patches.patches.accelerate import ACCELERATE

_refused = False
"""Whether FP8 has been refused since accelerate last set up its state. If not, an FP16 state is the user's own."""


def has_fp8(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    return original(*args, **kwargs) and not _refuses_fp8()


def usable_backend(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`prepare` converts layers whenever there is a backend, even after accelerate has fallen back to FP16."""
    backend = original(*args, **kwargs)
    no_backend = getattr(type(backend), "NO", None)  # Before 1.9, backends are strings or None.
    if backend is no_backend:
        return backend
    from hf_rocm_patches.patches.accelerate.fp8_capability.fallback import emulates

    recipe = getattr(argument(args, kwargs, 0, "self"), "ao_recipe_handler", None)
    return backend if emulates(recipe) or not _refuses_fp8() else no_backend


def initialize(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    global _refused
    from accelerate.state import AcceleratorState

    settled = AcceleratorState._shared_state.get("_mixed_precision") if _refused else None
    _refused = fell_back = settled == "fp16"
    precision = argument(args, kwargs, 3, "mixed_precision")
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION") if precision is None else precision
    if not (fell_back or (isinstance(asked, str) and asked == "fp8")):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.fp8_capability.fallback import initialize_for_fp8

    return initialize_for_fp8(original, args, kwargs, fell_back=fell_back)


def _refuses_fp8() -> bool:
    global _refused
    from accelerate.state import PartialState

    if getattr(PartialState._shared_state.get("device"), "type", None) == "cpu":
        return False  # A CPU multiplies in FP8, whatever GPU is beside it.
    if gpu := gpu_without_fp8():
        _refused = True
        warn(PATCH.id, f"{gpu} has no FP8, so no layer is converted to it, and mixed_precision='fp8' means 'fp16'")
    return gpu is not None


PATCH = Patch(
    id="fp8-capability",
    summary="Do not select FP8 on AMD GPUs that lack it",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    relies_on=(
        "accelerate.state:AcceleratorState.__init__",
        "accelerate.state:AcceleratorState._check_initialized",
    ),
    could_act=lambda: may_have_gpu(lambda architecture: architecture.fp8 is None),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="when FP8 is asked for on a GPU without it",
    symptom=(
        "With `mixed_precision='fp8'` on an MI100, an MI200 or a Radeon older than RDNA4, `prepare` converts the model "
        "to FP8, and the first step fails in `torch._scaled_mm`."
    ),
    cause=(
        "accelerate takes a compute capability of 8.9 or more to mean FP8, and ROCm reports 9.0 or more for all these "
        "GPUs. Even when accelerate does fall back to FP16, `prepare` still converts the layers."
    ),
    log_patterns=(SCALED_MM_REFUSED,),
    upstream="https://github.com/huggingface/accelerate/blob/v1.16.0/src/accelerate/utils/environment.py",
    wraps={
        "accelerate.utils.environment:check_cuda_fp8_capability": has_fp8,
        "accelerate.accelerator:Accelerator.fp8_backend": usable_backend,
        "accelerate.accelerator:Accelerator.__init__": initialize,
    },
)
