"""A job that cannot use its GPU dies without a message, or quietly runs on the CPU."""

import atexit
import sys
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases
from hf_rocm_patches.hardware.launch import is_launcher
from hf_rocm_patches.hardware.modules import namespace_of
from hf_rocm_patches.hardware.topology import read_topology
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._cures import hip_starters, is_traced

_is_due = False


def knows_the_gpus() -> bool:
    return bool((topology := read_topology()) and topology.usable_gpus)


def check_variables() -> None:
    global _is_due
    if knows_the_gpus():
        from hf_rocm_patches.patches.torch.gpu_check.obstacles import warn_of_obstacle

        # Many scripts set an override, or choose a GPU that has kernels, themselves. Their launcher cannot know.
        _is_due = not warn_of_obstacle(PATCH.id, kernels_too=False) and not is_launcher()
        atexit.register(check_at_the_end)


def check_at_the_end() -> None:
    """Where a job has several processes, it is left to those that ask for a GPU."""
    is_worker = namespace_of("multiprocessing").get("parent_process", bool)()
    if not is_worker and "multiprocessing.popen_fork" not in sys.modules:  # Every start method loads that.
        check_everything()


def check_everything() -> None:
    if not is_traced() and _is_due:
        from hf_rocm_patches.patches.torch.gpu_check.obstacles import warn_of_obstacle

        call_off()
        warn_of_obstacle(PATCH.id, kernels_too=True)


def call_off() -> None:
    global _is_due
    _is_due = False


def check_before_call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    check_everything()
    return original(*args, **kwargs)


PATCH = Patch(
    id="gpu-check",
    summary="Say before the crash that the job cannot use its GPU",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=knows_the_gpus,
    when="on Linux, where torch has no kernels for the GPU, an override is wrong, or the masks leave no GPU",
    symptom="The job dies of a segmentation fault at its first operation on the GPU, or finds no GPU and runs on the "
    "CPU. Nothing says why.",
    cause="HIP does not report code that is for another GPU, nor variables that hide every GPU.",
    upstream="https://github.com/huggingface/sentence-transformers/issues/1809",
    on_import=check_variables,
    on_revert=call_off,
    wraps=dict.fromkeys(hip_starters(only_if=knows_the_gpus), check_before_call),
)
