"""Triton refuses a kernel that asks `tl.dot` for TF32, which of AMD's GPUs only the MI300 has."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, warn
from hf_rocm_patches.patches.triton import TRITON


def precision_in_method(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 2 or kwargs:
        return original(*args, **kwargs)
    semantic, precision = args
    return original(semantic, _offered(precision, semantic.builder.options))


def precision_in_function(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 2 or kwargs:
        return original(*args, **kwargs)
    precision, builder = args
    return original(_offered(precision, builder.options), builder)


def _offered(precision: Any, options: Any) -> Any:
    asked = precision.lower() if isinstance(precision, str) else None
    if asked not in ("tf32", "tf32x3") or asked in options.allowed_dot_input_precisions:
        return precision
    if options.backend_name != "hip":
        return precision
    warn(PATCH.id, f"Triton has no {asked} for this GPU, so kernels that ask for it multiply in full precision")
    return "ieee"


_NAME = "_str_to_dot_input_precision"

PATCH = Patch(
    id="triton-tf32",
    summary="Give a Triton kernel full precision where TF32 is refused",
    library=TRITON,
    releases=Releases(since="3.0.0", tested_through="3.9.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    wraps={
        Target(f"triton.language.semantic:TritonSemantic.{_NAME}", optional=True): precision_in_method,
        Target(f"triton.language.semantic:{_NAME}", optional=True): precision_in_function,  # Before 3.4.
    },
    when="where a kernel asks for a TF32 that Triton does not offer on the GPU",
    symptom="A library's Triton kernel fails to compile, with `input_precision must be one of ('ieee',). Got tf32`.",
    cause='The kernel passes `input_precision="tf32"` to `tl.dot`. Triton offers that on gfx942 alone.',
    upstream="https://github.com/microsoft/dion/issues/65",
)
