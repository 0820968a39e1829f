"""Asks the launcher how many ranks it would start with no config, and on which GPUs."""

import os
from typing import Any

from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer
from hf_rocm_patches.testing.desktop import fake_desktop


def planned_launch(*words: str) -> tuple[int, dict[str, str]]:
    """The number of ranks, and their environment."""
    from accelerate.commands import launch

    parser: Any = launch.launch_command_parser()
    options, *_ = launch._validate_launch_command(parser.parse_args([*words, "train.py"]))
    if options.multi_gpu:
        options.main_process_port = 0  # The usual one may be in use.
        return options.num_processes, launch.prepare_multi_gpu_env(options)
    return 1, launch.prepare_simple_launcher_cmd_env(options)[1]


def run() -> str:
    os.environ["HF_HOME"] = os.getcwd()  # Away from the user's own default config.
    fake_desktop(["gfx1100", "gfx1036"])
    ranks, environment = planned_launch()
    used = [gpu.arch for gpu in visible_gpus(environment) or ()][:ranks]
    if "gfx1036" in used:
        raise BugReproduced(f"{ranks} ranks start, one of them on the integrated GPU")
    if (ranks, used) != (1, ["gfx1100"]):
        raise AssertionError(f"{ranks} ranks start, on {used}")
    return "one rank starts, on the Radeon"


REPRODUCER = Reproducer(run=run, preload=TORCH, side_by_side=True)
