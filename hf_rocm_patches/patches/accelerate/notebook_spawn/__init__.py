"""On ROCm, `notebook_launcher` either forks after HIP has started, or spawns and cannot send a cell's function."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import has_distributed
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.accelerate import ACCELERATE


def launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import torch.distributed

    ranks = argument(args, kwargs, 2, "num_processes")
    if not (isinstance(ranks, Integral) and int(ranks) > 1 and torch.distributed.is_available()):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.notebook_spawn.launch import spawning_where_needed

    with spawning_where_needed():
        return original(*args, **kwargs)


PATCH = Patch(
    id="notebook-spawn",
    summary="Launch a notebook's function on several GPUs after HIP has started",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    relies_on=(
        "accelerate.utils.launch:PrepareForLaunch.__init__",
        "accelerate.utils.launch:PrepareForLaunch.__call__",
    ),
    could_act=lambda: has_distributed() is not False,
    needs=ROCM,
    when="for several ranks that would be forked after HIP has started, or spawned without their function",
    evidence=Evidence.SIMULATED,
    wraps={"accelerate.launchers:notebook_launcher": launch},
    symptom=(
        "Up to accelerate 1.13, the ranks of `notebook_launcher` fail with `Cannot re-initialize CUDA in forked "
        "subprocess`. From 1.14 they fail with `Can't get attribute 'train'` for a function defined in a cell."
    ),
    cause=(
        "On ROCm even `torch.cuda.is_available()` starts HIP, which a forked child cannot use. "
        "From 1.14 accelerate spawns instead, but sends the function by name, and a new process has not run the cells."
    ),
    log_patterns=(
        r"Cannot re-initialize CUDA in forked subprocess",
        r"Can't get attribute '\w+' on <module '__main__' \((built-in|<class '_frozen_importlib)",
    ),
    log_fits=lambda setup, message: (
        "forked" not in message.line
        or setup.in_notebook
        or message.runs_through("accelerate.utils.launch")
        or message.runs_through("accelerate.launchers")
    ),
    upstream="https://github.com/huggingface/accelerate/pull/4025",
)
