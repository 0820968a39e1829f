"""A job for the rig: where accelerate and Trainer put a job, as the PCI buses of HIP's devices."""

import json
import multiprocessing
import os
import sys
from pathlib import Path
from unittest import mock

import hf_rocm_patches
from tools.vgpu import hip

SCRIPT = "import json; from tools.vgpu import hip; json.dump([pci for _, pci in hip.devices()], open('seen.json', 'w'))"


def buses(indices):
    return [hip.properties(index).pci[5:7] for index in indices]


def launch_options(*flags):
    from accelerate.commands import launch

    Path("script.py").write_text(SCRIPT)
    return launch.launch_command_parser().parse_args([*flags, "script.py"])


def launched_script_sees(*flags):
    from accelerate.commands import launch

    launch.launch_command(launch_options("--num_processes=1", *flags))
    return [pci[5:7] for pci in json.loads(Path("seen.json").read_text())]


def default_ranks_take():
    from accelerate.commands import launch

    options, *_ = launch._validate_launch_command(launch_options())
    return buses(range(options.num_processes))


def device_map_takes():
    from accelerate.utils import get_max_memory

    with mock.patch("torch.tensor"):  # accelerate counts a GPU only if it can make a tensor there.
        return buses(device for device in get_max_memory() if isinstance(device, int))


def trainer_takes():
    from transformers import TrainingArguments

    arguments = TrainingArguments("output", report_to=[])
    return [*buses([arguments.device.index, hip.current_device()]), arguments.n_gpu]


def _answer(question, flags, variables, is_patched):
    os.environ.update(variables)
    if not is_patched:
        hf_rocm_patches.revert()
    return globals()[question](*flags)


if __name__ == "__main__":
    hip.attach_torch()
    import accelerate.commands.launch  # noqa: F401 - once, for all the forks

    file = Path(sys.argv[1])
    # HIP reads its variables once, so each question gets a process of its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        file.write_text(json.dumps(pool.starmap(_answer, json.loads(file.read_text()), chunksize=1)))
