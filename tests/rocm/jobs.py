"""What the tests on Debian's stack share."""

import subprocess

from tools.vgpu.rig import Container

ANOTHER_USER = 4242
# With one candidate, MIOpen's search takes a second and not minutes. Debian leaves out Winograd's sources.
QUICK = {"MIOPEN_DEBUG_FIND_ONLY_SOLVER": "GemmFwdRest", "MIOPEN_DEBUG_CONV_WINOGRAD": "0"}


def convolve(rig, *, side=8, then="", read_only=(), **variables):
    """As in a real job, MIOpen is loaded with torch. A new `side` makes it write its tuning results."""
    lines = ["from tools.vgpu import hip, libraries", "hip.library('MIOpen')", "import torch"]
    job = "\n".join([*lines, f"libraries.convolution({side})", then])
    return rig.python(job, container=Container(read_only=read_only), **QUICK | variables)


def give_away(*paths):
    """As if another user's job had made them. This takes root."""
    assert paths
    subprocess.run(["chown", "-R", str(ANOTHER_USER), *paths], check=True)
