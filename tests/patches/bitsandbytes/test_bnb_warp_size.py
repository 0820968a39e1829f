import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu
from hf_rocm_patches.patches.bitsandbytes.bnb_warp_size.reproducer import quantize
from hf_rocm_patches.testing import TORCH, fake_gpu
from tests.support.gpu_identities import UNKNOWN, listen
from tests.support.interpreters import interpreter

SAYS_32, SAYS_64 = "Wavefront Size: 32(0x20)", "Wavefront Size: 64(0x40)"


def import_with(gpus, rocminfo):
    import torch

    fake_gpu(gpus[0], count=len(gpus))
    torch.cuda.get_device_properties = lambda index: SimpleNamespace(gcnArchName=gpus[index])
    os.environ["PATH"] = os.getcwd()
    if rocminfo is not None:
        Path("rocminfo").write_text(f"#!/bin/sh\necho '{rocminfo}'\n")
        Path("rocminfo").chmod(0o755)
    said = listen("bnb-warp-size")
    import_on_fake_gpu()
    from bitsandbytes.nn import Params4bit

    default = Params4bit(torch.zeros(64)).blocksize
    try:
        quantize(64)
    except RuntimeError:
        return "refused", default, said()
    return "accepted", default, said()


@pytest.mark.parametrize(
    ("gpus", "rocminfo", "expected"),
    [
        (["gfx1100"], None, ("accepted", 128, ["INFO"])),
        (["gfx1100", "gfx1201"], None, ("accepted", 128, ["INFO"])),
        (["gfx1100"], SAYS_64, ("accepted", 128, ["INFO"])),  # It lists a hidden GPU first.
        (["gfx1100"], SAYS_32, ("accepted", 64, [])),
        (["gfx90a"], SAYS_32, ("accepted", 64, [])),
        (["gfx90a"], None, ("refused", 128, [])),
        (["gfx1100", "gfx90a"], None, ("refused", 128, [])),
        (["gfx1100", UNKNOWN], None, ("refused", 128, [])),
    ],
)
def test_radeons_accept_blocks_of_64_and_the_default_stays_stocks(gpus, rocminfo, expected):
    assert interpreter("bitsandbytes==0.49.1", preload=TORCH).call(import_with, gpus, rocminfo) == expected


def test_blocks_of_32_stay_refused_since_0_49_2_launches_no_kernel_for_them():
    def check():
        import_with(["gfx1100"], None)
        with pytest.raises(RuntimeError, match="Expected cond to be True"):
            quantize(32)

    interpreter("bitsandbytes==0.49.2", preload=TORCH).call(check)
