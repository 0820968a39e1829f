"""A job on a Radeon, for the attention patches. An NVIDIA GPU plays it where there is one, and otherwise the CPU."""

import os

import pytest

from hf_rocm_patches.patches.torch._attention_reproduction import device_that
from tests.support.interpreters import ROOT, interpreter

DEVICE = "cuda" if os.path.exists("/dev/nvidiactl") else "cpu"
GPU = "gfx1151"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs an NVIDIA GPU")
_OTHER_RELEASES = [("torch==2.5.0", "transformers==4.57.6"), ("torch==2.9.1",), ("torch==2.16.0",)]


def import_torch():
    if DEVICE == "cpu":
        device_that(lambda gpu: gpu.is_rdna, GPU)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((), id="installed"),
        *(pytest.param(it, id=it[0], marks=pytest.mark.slow) for it in _OTHER_RELEASES),
    ],
)
def radeon(request):
    """A decorator that runs `body(torch, kit)` in such a job at once. `kit` is tests/support/attention.py."""

    def call(body):
        import torch

        from tests.support import attention

        torch.manual_seed(0)
        return body(torch, attention)

    def run(body):
        preload = (f"{__name__}:import_torch", "torch", "torch._dynamo", "tests.support.attention")
        as_amd = {"path": [ROOT / "tools/nvidia_as_amd"], "AS_GFX": GPU} if DEVICE == "cuda" else {}
        return interpreter(*request.param, preload=preload, **as_amd).call(call, body)

    return run
