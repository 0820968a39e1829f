"""What a job does by itself before HIP starts, with HIP and rocBLAS as the judges."""

from importlib import metadata

import pytest

from hf_rocm_patches.testing.simulation import write_rocm_torch
from tools.vgpu.rig import Rig

DEVICES = "import torch; from tools.vgpu import hip; print('HIP has', *(name for name, _ in hip.devices()))"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A torch whose packages say that it has these kernels."""
    folder = write_rocm_torch(tmp_path_factory.mktemp("wheel"))
    for name in ("gfx1030", "gfx1100"):
        (folder / f"amd_torch_device_{name}-{metadata.version('torch')}.dist-info").mkdir()
    return [folder]


@pytest.mark.parametrize(
    ("gpus", "reported"), [("gfx1031 gfx1036", "gfx1030 gfx1030"), ("gfx1031 gfx1100", "gfx1031 gfx1100")]
)
def test_hip_takes_sibling_chips_for_gfx1030_only_among_themselves(rig_with, wheel, gpus, reported):
    status, output = rig_with(*gpus.split()).python(DEVICES, path=wheel)
    assert status == 0 and f"HIP has {reported}\n" in output, output


def test_hip_keeps_the_name_once_the_variable_has_gone(rig_with, wheel):
    job = """
        import os, torch
        from hf_rocm_patches.engine import take_back
        from tools.vgpu import hip
        hip.device_count()
        take_back()
        assert "HSA_OVERRIDE_GFX_VERSION" not in os.environ
        hip.launch(built_for="gfx1030")
    """
    status, output = rig_with("gfx1031").python(job, path=wheel)
    assert status == 0, output


@pytest.mark.parametrize("gpu", ["gfx1031", "gfx1034"])
def test_a_sibling_chip_multiplies_with_no_variable_set_by_hand(debian_rig_with, wheel, gpu):
    rig, job = debian_rig_with(gpu), "import torch; from tools.vgpu import libraries; libraries.matmul()"
    status, output = rig.python(job, path=wheel, VGPU_LOG="1")
    assert status == 0 and "dispatch" in output and "gpu-check" not in output, output
    status, output = rig.python(job, path=wheel, HF_ROCM_PATCHES_DISABLE="sibling-chip")
    assert status != 0 and gpu in output, output


@pytest.mark.parametrize("wrong", [{"HSA_OVERRIDE_GFX_VERSION": "11.0"}, {"HIP_VISIBLE_DEVICES": "1"}])
def test_the_warning_s_last_line_gives_hip_its_gpu(rig_with, wheel, wrong):
    job = """
        import io, logging, subprocess, sys
        logging.basicConfig(stream=(said := io.StringIO()))
        import torch
        from tools.vgpu import hip
        assert hip.devices() == [] and "gpu-check" in said.getvalue()
        again = f'{said.getvalue().splitlines()[-1]}; "$0" -c "from tools.vgpu import hip; hip.launch()"'
        subprocess.run(["sh", "-c", again, sys.executable], check=True)
    """
    status, output = rig_with("gfx1100").python(job, path=wheel, **wrong)
    assert status == 0, output


def test_hip_6_s_abort_at_a_gpu_s_fault_leaves_the_python_stack():
    job = "import torch\nfrom tools.vgpu import hip\ndef training_step(): hip.launch()\ntraining_step()"
    with Rig("conda-forge", ["gfx1100"]) as rig:
        status, output = rig.python(job, VGPU_FAULT="memory", VGPU_FAULT_IN="add_one")
    assert status != 0 and "Fatal Python error: Aborted" in output and "in training_step" in output, output


def test_an_rx_6700_xt_dispatches_a_product_and_a_4_bit_call_with_no_variable_set_by_hand(debian_rig_with, wheel):
    job = """
        import torch
        from tools.vgpu import hip, libraries
        hip.attach_torch()
        libraries.matmul()
        import bitsandbytes as bnb
        from hf_rocm_patches.patches.bitsandbytes._reproduction import on_the_gpu_backend
        with on_the_gpu_backend():
            packed, state = bnb.functional.quantize_4bit(torch.zeros(128, 256))
            bnb.matmul_4bit(torch.zeros(1, 256), packed.t(), state)
        hip.synchronize()
    """
    status, output = debian_rig_with("gfx1031").python(job, path=wheel, VGPU_LOG="1")
    dispatched = "\n".join(line for line in output.splitlines() if "vgpu: dispatch" in line)
    assert status == 0 and all(name in dispatched for name in ("Cijk_", "kQuantizeBlockwise", "gemm_4bit")), output
    assert "bnb-torch-fallback" not in output
