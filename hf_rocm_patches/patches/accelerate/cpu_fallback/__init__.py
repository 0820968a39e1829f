"""Where pip has replaced a ROCm torch, Accelerator and Trainer go on without the GPU, and without a word."""

import os
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import Carry, Evidence, Patch, Releases, caution
from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.hardware.architectures import is_integrated
from hf_rocm_patches.hardware.masks import hides_every_gpu_on_purpose
from hf_rocm_patches.hardware.system import current_system
from hf_rocm_patches.hardware.topology import read_topology
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.accelerate import ACCELERATE


def may_have_idle_gpu() -> bool:
    if is_rocm_available():
        return False
    # A container without GPUs still sees its host's in sysfs.
    return bool(topology.usable_gpus) if (topology := read_topology()) else current_system() != "linux"


def warn_on_the_cpu(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if may_have_idle_gpu() and not argument(args, kwargs, 5, "cpu") and _fell_back():
        from hf_rocm_patches.hardware.machine import working_architectures
        from hf_rocm_patches.problems import Setup
        from hf_rocm_patches.problems.torch_build import NOT_A_ROCM_TORCH

        setup = Setup.here(is_the_job=True)
        has_card = any(is_integrated(name) is False for name in working_architectures(setup.topology))
        if has_card and not setup.nvidia and (found := NOT_A_ROCM_TORCH.detected(setup)):
            message = f"this job runs on the CPU. {found.message} {found.remedy.note}"
            caution(PATCH.id, message, then=found.remedy.to_paste(setup).introduced)
    return result


def _fell_back() -> bool:
    from accelerate import PartialState
    from accelerate.utils.environment import parse_flag_from_env

    state = PartialState._shared_state
    was_asked = state.get("_cpu") or "ACCELERATE_TORCH_DEVICE" in os.environ or hides_every_gpu_on_purpose(os.environ)
    is_on_cpu = getattr(state.get("device"), "type", "") == "cpu"
    return is_on_cpu and not was_asked and not parse_flag_from_env("ACCELERATE_USE_CPU")


PATCH = Patch(
    id="cpu-fallback",
    summary="Say that a CUDA or CPU torch leaves the AMD GPU idle",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    carry=Carry.GUARD,
    evidence=Evidence.SIMULATED,
    could_act=may_have_idle_gpu,
    when="with a CUDA or CPU torch beside a discrete AMD GPU and no NVIDIA one, unless the CPU was asked for",
    symptom="Training is a hundred times slower than it was, and the GPU is idle. It began with a `pip install` or "
    "`uv run`.",
    cause="The install replaced the ROCm torch with a CUDA or CPU build, which sees no GPU. accelerate then takes the "
    "CPU, and so does Trainer.",
    upstream="https://github.com/ace-step/ACE-Step-1.5/issues/179",
    relies_on=("accelerate.state:PartialState._shared_state", "accelerate.utils.environment:parse_flag_from_env"),
    wraps={"accelerate.accelerator:Accelerator.__init__": warn_on_the_cpu},
)
