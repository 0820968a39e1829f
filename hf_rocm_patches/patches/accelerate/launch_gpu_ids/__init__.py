"""`--gpu_ids` sets CUDA_VISIBLE_DEVICES, which HIP or torch ignores once a scheduler has set one of AMD's variables."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware.masks import HIP, ROCR
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.accelerate import ACCELERATE


def multi_gpu_environment(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    environment = original(*args, **kwargs)
    _select_gpus(environment, argument(args, kwargs, 0, "args"))
    return environment


def simple_launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    command, environment = original(*args, **kwargs)
    _select_gpus(environment, argument(args, kwargs, 0, "args"))
    return command, environment


def deepspeed_launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    command, environment = original(*args, **kwargs)
    options = argument(args, kwargs, 0, "args")
    # DeepSpeed exports this environment to every node, and the others have allocations of their own.
    if options.num_machines <= 1:
        _select_gpus(environment, options)
    return command, environment


def _select_gpus(environment: dict[str, str], options: Any) -> None:
    gpu_ids = getattr(options, "gpu_ids", None)  # accelerate lets callers leave it out.
    if gpu_ids not in (None, "all"):
        from hf_rocm_patches.patches.accelerate.launch_gpu_ids.selection import select_gpus

        select_gpus(environment, str(gpu_ids), options)


PATCH = Patch(
    id="launch-gpu-ids",
    summary="Make accelerate launch --gpu_ids choose GPUs on ROCm",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when=f"with --gpu_ids under {HIP} or {ROCR}",
    symptom=(
        "`accelerate launch --gpu_ids 4,5` runs on other GPUs, which may be someone else's, and prints nothing. "
        f"Under `{ROCR}`, `torch.cuda.device_count()` counts GPUs that the job cannot use."
    ),
    cause=(
        f"The launcher sets only `CUDA_VISIBLE_DEVICES`. HIP ignores that variable when `{HIP}` is set, and torch's "
        f"count ignores it when `{ROCR}` is."
    ),
    upstream="https://github.com/huggingface/accelerate/pull/4025",
    wraps={
        "accelerate.utils.launch:prepare_multi_gpu_env": multi_gpu_environment,
        "accelerate.utils.launch:prepare_simple_launcher_cmd_env": simple_launch,
        "accelerate.utils.launch:prepare_deepspeed_cmd_env": deepspeed_launch,
    },
)
