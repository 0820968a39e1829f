"""bitsandbytes' real library on the real HIP. Its kernels are not executed, and torch's run on the CPU."""

import re
import signal
import subprocess

import pytest

from tools.overlays import python_path

JOB = """
import torch
from hf_rocm_patches.patches.bitsandbytes._reproduction import on_the_gpu_backend
from hf_rocm_patches.testing import relative_error
from tools.vgpu import hip

hip.attach_torch()
hip.call("hipSetDevice", {device})
import bitsandbytes as bnb

inputs, weight = torch.randn({rows}, 256), torch.randn(128, 256)
with on_the_gpu_backend():
    packed, state = bnb.functional.quantize_4bit(weight, quant_type="nf4")
    product = {product}(inputs, packed.t(), {state}state)
hip.synchronize()
print("right" if relative_error(product, inputs @ weight.T) < 0.2 else "not computed")
"""


def run(rig, device=0, **options):
    return rig.python(JOB.format(device=device, rows=64, product="bnb.matmul_4bit", state=""), VGPU_LOG="1", **options)


@pytest.mark.parametrize(("gpus", "device"), [(["gfx906"], 0), (["gfx1010"], 0), (["gfx1036", "gfx1100"], 1)])
def test_a_gpu_without_kernels_computes_in_torch_and_no_longer_segfaults(debian_rig_with, gpus, device):
    rig = debian_rig_with(*gpus)
    status, output = run(rig, device, HF_ROCM_PATCHES_DISABLE="bnb-torch-fallback")
    assert status == -signal.SIGSEGV, output
    status, output = run(rig, device)
    assert status == 0 and "right" in output and "kQuantize" not in output, output
    assert output.count(f"has no kernels for {gpus[0]} in libbitsandbytes_rocm72.so") == 1


@pytest.mark.parametrize(
    ("gpus", "variables"), [(["gfx1100", "gfx1036"], {}), (["gfx1031"], {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})]
)
def test_a_gpu_with_kernels_launches_them(debian_rig_with, gpus, variables):
    status, output = run(debian_rig_with(*gpus), **variables)
    assert status == 0 and "kQuantize" in output and "kDequantize" in output, output
    assert "bnb-torch-fallback" not in output


def hipsparse_for(library, folder):
    """0.49 links to hipSPARSE, which the stack lacks and the job never calls."""
    names = sorted(set(re.findall(rb"\0(hipsparse[A-Z]\w+)", library.read_bytes())))
    stub = folder / "libhipsparse.so.4"
    command = ["cc", "-shared", f"-Wl,-soname,{stub.name}", "-o", stub, "-xc", "-"]
    subprocess.run(command, input=b"".join(b"void %s(void) {}" % name for name in names), check=True)
    return stub


def test_0_49_launches_half_of_the_warps_that_its_kernel_needs_on_an_instinct(debian_rig_with, tmp_path):
    path = python_path("bitsandbytes==0.49.2")
    stub = hipsparse_for(path[0] / "bitsandbytes/libbitsandbytes_rocm72.so", tmp_path)
    job = f"import ctypes; ctypes.CDLL({str(stub)!r})"
    job += JOB.format(device=0, rows=1, product="bnb.functional.gemv_4bit", state="state=")
    options = {"path": path, "VGPU_LOG": "1"}
    rig = debian_rig_with("gfx90a")
    _, output = rig.python(job, HF_ROCM_PATCHES_DISABLE="bnb-4bit-gemv", **options)
    threads = re.search(r"grid=(\d+) .*kgemm_4bit_inference_naive", output)
    assert threads and int(threads[1]) // 64 == 128 // 2, output  # One warp computes one of the 128 rows.
    status, output = rig.python(job, **options)
    assert status == 0 and "kDequantize" in output and "inference_naive" not in output, output
