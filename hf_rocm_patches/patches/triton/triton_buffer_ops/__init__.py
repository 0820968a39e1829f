"""On RDNA1, kernels with Triton's buffer operations run without an error and write nothing."""

import copy
import os
import sys
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, inform, swapped
from hf_rocm_patches.hardware import current_architecture, may_have_gpu, visible_gpus
from hf_rocm_patches.patches.triton import TRITON

_KNOB, _VARIABLE = "use_buffer_ops", "AMDGCN_USE_BUFFER_OPS"
_MARK = "-no-buffer-ops"


def make_ttgir(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 3 or kwargs:
        return original(*args, **kwargs)
    knobs, options = sys.modules["triton.knobs"], args[2]
    if not _goes_without(options.arch):
        return original(*args)
    without = copy.copy(knobs.amd)  # Also where they seem off: that may be another thread's swap, which can end first.
    if without.use_buffer_ops:
        inform(PATCH.id, f"Triton compiles for {options.arch} without buffer operations, which write nothing there")
    vars(without)[_KNOB] = False  # Assigning to it would also set the variable, for every child and every GPU.
    with swapped(knobs, "amd", without):
        return original(*args)


def backend_hash(original: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    """Part of the key of each kernel in Triton's cache."""
    return original(*args, **kwargs) + _MARK * _goes_without(args[0].target.arch)


def triton_key(original: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    """All that Inductor knows of Triton as it looks up a compiled graph, which brings its kernels along."""
    key = original(*args, **kwargs)
    architectures = [current_architecture(), *(gpu.architecture for gpu in visible_gpus() or ())]
    return key + _MARK * any(found and _goes_without(found.name) for found in architectures)


def _goes_without(architecture: str) -> bool:
    """Also where the user turned them off, since the caches may still hold kernels from before."""
    if not architecture.startswith("gfx101"):
        return False
    settings = sys.modules["triton.knobs"].amd
    was_chosen = _VARIABLE in os.environ or _KNOB in vars(settings)
    return not (was_chosen and settings.use_buffer_ops)


def _may_have_rdna1() -> bool:
    return may_have_gpu(lambda gpu: gpu.family == "RDNA1")


PATCH = Patch(
    id="triton-buffer-ops",
    summary="Compile Triton's kernels without buffer operations on RDNA1",
    library=TRITON,
    releases=Releases(since="3.6.0", tested_through="3.8.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=_may_have_rdna1,
    wraps={
        "triton.backends.amd.compiler:HIPBackend.make_ttgir": make_ttgir,
        "triton.backends.amd.compiler:HIPBackend.hash": backend_hash,
        Target("triton.runtime.cache:triton_key", only_if=_may_have_rdna1): triton_key,
    },
    when="on gfx101x, unless `AMDGCN_USE_BUFFER_OPS` turns them on",
    symptom="On an RX 5000, training runs without an error and learns nothing, or its loss turns to -inf and NaN.",
    cause=(
        "Triton describes a buffer to RDNA1 without the flags that RDNA needs, so kernels write no output. Inductor's "
        "cache keeps handing out such kernels after buffer operations have been turned off."
    ),
    upstream="https://github.com/unslothai/unsloth/issues/11614",
)
