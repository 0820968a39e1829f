"""Jobs on a made-up machine, for the patches that act as torch is imported."""

import io
import logging
import os
import sys
from importlib import metadata

import pytest

import hf_rocm_patches
from hf_rocm_patches.testing import fake_sysfs
from hf_rocm_patches.testing.simulation import write_rocm_torch
from tests.support.interpreters import interpreter
from tests.support.machines import spelled_out

KERNELS = ("gfx90a", "gfx1030", "gfx1032", "gfx1100", "gfx1201")


@pytest.fixture(scope="session")
def built_torch(tmp_path_factory):
    """A folder for `path=`, with a torch for ROCm 7.13 that has KERNELS."""
    folder = write_rocm_torch(tmp_path_factory.mktemp("built"), rocm="7.13.0")
    for name in KERNELS:
        (folder / f"amd_torch_device_{name}-{metadata.version('torch')}.dist-info").mkdir()
    return folder


@pytest.fixture
def in_job(built_torch):
    """Calls a function in a process that has imported torch, with no patch on yet."""
    return interpreter(path=[built_torch], HF_ROCM_PATCHES=0).call


def start(patch_ids, gpus, **variables):
    """What the import of torch does on such a machine. Returns the log, INFO lines too."""
    fake_sysfs(gpus.split())
    os.environ.update(spelled_out(variables))
    logging.getLogger("hf_rocm_patches").addHandler(logging.StreamHandler(log := io.StringIO()))
    logging.getLogger("hf_rocm_patches").setLevel(logging.INFO)
    assert {status.state for status in hf_rocm_patches.apply(*patch_ids.split())} == {"active"}
    return log


def start_hip():
    """torch's own start, over a driver that only notes the environment which it is given."""
    torch, seen = sys.modules["torch"], {}
    torch._C._cuda_getDeviceCount, torch._C._cuda_init = lambda: 1, lambda: seen.update(os.environ)
    torch.cuda._cudart, torch.cuda._queued_calls = object(), []
    torch.cuda.init()
    return seen
