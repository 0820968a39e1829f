"""Without a config, `accelerate launch` starts a rank on the processor's graphics too."""

import argparse
import os
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, caution, warn
from hf_rocm_patches.hardware import has_distributed
from hf_rocm_patches.hardware.desktop import may_be_mixed_desktop, mixed_desktop
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.accelerate import ACCELERATE


def validate_launch_command(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    options = argument(args, kwargs, 0, "args")
    desktop = mixed_desktop() if _leaves_the_gpus_open(options) else None
    if desktop is None:
        return original(*args, **kwargs)
    asked, ranks, stock = options.num_processes, len(desktop.discrete), desktop.gpu_count
    if (asked or 0) > ranks or (options.multi_gpu and ranks < 2):
        return original(*args, **kwargs)  # It takes the integrated GPU to give the user what they asked for.
    rank_on_integrated = min(desktop.integrated)  # Rank n takes cuda:n.
    if rank_on_integrated >= ranks and asked is None:
        options.num_processes = ranks
        warn(
            PATCH.id,
            f"no rank starts on {desktop.integrated_gpu}. The number of ranks is {ranks} and not {stock}, so the "
            f"global batch is {ranks}/{stock} as large. --num_processes {stock} uses every GPU",
        )
    elif rank_on_integrated < (asked or ranks):
        # Hiding it would renumber the others, under a script that may be choosing among them itself.
        caution(
            PATCH.id,
            f"rank {rank_on_integrated} will take {desktop.integrated_gpu}, unless the script chooses otherwise. "
            f"To keep to {desktop.discrete_gpus}, start the job with {desktop.discrete_only}",
        )
    result = original(*args, **kwargs)
    if options.num_processes == 1 and has_distributed() and _needs_to_be_a_rank(options):
        options.multi_gpu = True  # torchrun starts it, as on stock. A plain process would get no rank or rendezvous.
    return result


def _needs_to_be_a_rank(options: argparse.Namespace) -> bool:
    from hf_rocm_patches.patches.accelerate._script import file_that_matches

    signs = (
        r"init_process_group|init_device_mesh|init_distributed|DistributedSampler|\b(dist|distributed)\.(?!is_)\w+\(",
        r"(environ\[|int\(os\.[\w.]+\().(LOCAL_RANK|RANK|WORLD_SIZE).[\])]",  # Read with no default.
        r"model\.module\b",  # Inside DistributedDataParallel.
    )
    return file_that_matches("|".join(signs), options) is not None


def _leaves_the_gpus_open(options: object) -> bool:
    from accelerate.commands import launch

    needed = {"config_file", "gpu_ids", "cpu", "tpu", "multi_gpu", "num_machines", "num_processes"}
    if not isinstance(options, argparse.Namespace) or not needed <= vars(options).keys():
        return False
    if options.config_file is not None or os.path.isfile(launch.default_config_file):
        return False
    # One process that was asked for is like `python script.py`, and may name its GPU itself.
    several = options.num_processes is None or options.num_processes > 1
    return (
        several and options.gpu_ids is None and options.num_machines in (None, 1) and not (options.cpu or options.tpu)
    )


PATCH = Patch(
    id="igpu-launch",
    summary="Keep accelerate launch off the integrated GPU beside a discrete one",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=may_be_mixed_desktop,
    when="with an integrated GPU beside a discrete one, and no config, --gpu_ids or visible-devices variable",
    symptom='On a Ryzen desktop with one Radeon, `accelerate launch` says "More than one GPU was found, enabling '
    "multi-GPU training\". The job then crashes, or runs at the pace of the processor's graphics.",
    cause="Without a config, the launcher starts one rank for each GPU that ROCm lists.",
    upstream="https://github.com/unslothai/unsloth/issues/8792",
    wraps={"accelerate.commands.launch:_validate_launch_command": validate_launch_command},
)
