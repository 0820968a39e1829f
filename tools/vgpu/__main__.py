"""`python -m tools.vgpu --gpus gfx1100,gfx1036 python job.py` runs a command on virtual GPUs."""

import argparse
import os
import subprocess
import sys

from tools.vgpu import stacks
from tools.vgpu.rig import Rig


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.vgpu", description=__doc__)
    parser.add_argument("--stack", choices=stacks.STACKS, default="conda-forge")
    parser.add_argument("--gpus", default="gfx1100", help="architectures, with commas between them")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="without one, the stack is only set up")
    arguments = parser.parse_args()
    try:
        with Rig(arguments.stack, arguments.gpus.split(",")) as rig:
            environment = {**os.environ, **rig.environment, "TMPDIR": str(rig.tmp)}
            environment["PYTHONPATH"] = os.pathsep.join(
                filter(None, [os.getenv("PYTHONPATH"), rig.environment["PYTHONPATH"]])
            )
            return subprocess.call(arguments.command, env=environment) if arguments.command else 0
    except stacks.SetupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
