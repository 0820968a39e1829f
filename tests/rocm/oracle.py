"""A job for the rig: under each set of variables in a JSON file, what we predict and what HIP then shows."""

import json
import os
import sys
from pathlib import Path

from hf_rocm_patches.hardware import visible_gpus
from tools.vgpu import hip


def compare(variables):
    """HIP reads its variables once, so each set gets a process of its own."""
    answer, to_parent = os.pipe()
    if not (child := os.fork()):
        os.environ.update(variables)
        os.write(to_parent, json.dumps(hip.devices()).encode())
        os._exit(0)
    os.close(to_parent)
    with open(answer) as pipe:
        shown = json.loads(pipe.read() or '"a crash"')
    os.waitpid(child, 0)
    # HIP gives a partition's number as the PCI function.
    return [(gpu.arch, f"{gpu.pci[:-1]}{gpu.partition}") for gpu in visible_gpus(variables)], shown


if __name__ == "__main__":
    file = Path(sys.argv[1])
    hip.library("amdhip64")
    file.write_text(json.dumps([compare(variables) for variables in json.loads(file.read_text())]))
