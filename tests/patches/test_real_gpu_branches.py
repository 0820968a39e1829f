"""What the reproducers make of a real GPU's kernels, sound and faulty. tools/nvidia_as_amd runs the kernels too."""

import importlib
from types import SimpleNamespace

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate._deepspeed_reproduction import reduce_gradients
from hf_rocm_patches.patches.transformers._moe import reproduction as moe
from hf_rocm_patches.testing import BugReproduced, fake_rocm_build, fake_sysfs, ranks
from tests.support.cpu_as_gpu import pass_for_real, suspected_step, verdict_of
from tests.support.interpreters import interpreter

REFUSAL = "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, or ROCm MI300+"


def spoil(owner, name, fault, step, message=""):
    kernel = getattr(owner, name)

    def spoiled(*args, **kwargs):
        assert step in suspected_step()
        if fault == "refuses":
            raise RuntimeError(message)
        return kernel(*args, **kwargs) * (2 if fault == "wrong" else 1)

    setattr(owner, name, spoiled)


@pytest.mark.parametrize(
    ("fault", "patched", "verdict"),
    [
        (None, False, "fault absent"),
        ("refuses", False, "failure"),
        ("wrong", False, "failure"),
        ("wrong", True, "pass"),
    ],
)
def test_the_grouped_matmul(rocm_torch, fault, patched, verdict):
    def check():
        import torch

        from hf_rocm_patches.patches.transformers._moe.reproduction_weights import pretend_experts_are_on_gpu

        pass_for_real("gfx1201", version="2.9.1+rocm7.1")
        if not patched:
            hf_rocm_patches.revert("moe-grouped-mm")
        torch.nn.Module.cuda = lambda model: pretend_experts_are_on_gpu(model) or model
        spoil(torch, "_grouped_mm", fault, "grouped matmul", "grouped gemm is not supported on ROCM")
        return verdict_of(moe.run_without_grouped_mm)

    preload = ("transformers.models.qwen3_moe.modeling_qwen3_moe",)
    assert interpreter(preload=preload, path=[rocm_torch]).call(check) == verdict


@pytest.mark.parametrize(
    ("fault", "verdict"), [(None, "pass"), ("refuses", "failure"), ("wrong", "failure"), ("out of memory", "error")]
)
def test_the_fp8_matmul(fault, verdict):
    def check():
        import torch

        from hf_rocm_patches.testing.low_precision import affected_gpu, run_chosen_kernel

        pass_for_real("gfx90a")
        gpu, eye, one = affected_gpu(lambda _: True, else_fake="gfx908"), torch.eye(16), torch.tensor(1.0)
        weight = eye.to(torch.float8_e4m3fn)

        def matmul():
            if fault == "out of memory":
                raise torch.OutOfMemoryError("HIP out of memory")
            return torch._scaled_mm(weight, weight.t(), one, one, out_dtype=torch.float32)

        spoil(torch, "_scaled_mm", fault, "FP8 matmul", REFUSAL)
        try:
            return verdict_of(lambda: run_chosen_kernel("it chose FP8", gpu, matmul, eye))
        except torch.OutOfMemoryError:
            return "error"

    assert interpreter().call(check) == verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "releases"),
    [
        ("accelerate.fp8_capability", ["torchao==0.18.0"]),
        ("diffusers.diffusers_fp8", ["diffusers==0.43.0"]),
        ("torchtitan.torchtitan_fp8", ["torchtitan==0.2.2"]),
        ("torchtitan.torchtitan_fp8", ["torchtitan==0.3.0"]),
    ],
)
def test_an_fp8_reproducer_reaches_the_matmul(folder, releases):
    def check():
        import torch

        pass_for_real("gfx1100")
        torch.Tensor.is_cuda = True
        kernels, aten = SimpleNamespace(matmul=None), torch.library.Library("aten", "IMPL")
        spoil(kernels, "matmul", "refuses", "FP8 matmul", REFUSAL)
        aten.impl("_scaled_mm", kernels.matmul, "CPU")
        return verdict_of(importlib.import_module(f"hf_rocm_patches.patches.{folder}.reproducer").run)

    assert interpreter(*releases, HF_ROCM_PATCHES=0).call(check) == "failure"


@pytest.mark.parametrize(
    ("dtype", "overflows", "verdict"),
    [
        ("bfloat16", False, "pass"),
        ("bfloat16", True, "failure"),
        ("float32", False, "pass"),
        ("float32", True, "error"),
    ],
)
def test_the_bf16_reduction(dtype, overflows, verdict):
    def on_rank(_):
        import torch

        if overflows:
            reduce = torch.distributed.all_reduce
            torch.distributed.all_reduce = lambda tensor: reduce(tensor.copy_(tensor.half()))
        reduce_gradients(getattr(torch, dtype), "cpu", size=64)

    def check():
        try:
            ranks.run_ranks(on_rank, 2)
        except BugReproduced as error:
            return error.observed
        except AssertionError:
            return "error"
        return "pass"

    assert interpreter().call(check) == verdict


@pytest.mark.parametrize(
    ("machine", "reported", "expected"),
    [
        (["gfx1100", "gfx1036"], None, [0]),
        (["gfx1036", "gfx1100", "gfx1100"], None, [1, 2]),
        (["gfx1100", "gfx1103"], ["gfx1100", "gfx1100"], [0]),  # Under HSA_OVERRIDE_GFX_VERSION.
        ([], ["gfx1201", "gfx90c:xnack-"], [0]),  # Under WSL, where sysfs says nothing.
        (["gfx1151"], None, [0]),
        (["gfx942"] * 2, None, [0, 1]),
    ],
)
def test_an_integrated_gpu_is_no_second_rank_and_nccl_is_looked_for(machine, reported, expected):
    def check():
        import torch

        names = reported or machine
        fake_rocm_build()
        fake_sysfs(machine)
        torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: len(names)
        torch.cuda.get_device_properties = lambda index: SimpleNamespace(gcnArchName=names[index])
        torch.distributed.is_nccl_available = lambda: False
        without_nccl = ranks.nccl_gpus()
        torch.distributed.is_nccl_available = lambda: True
        return without_nccl, ranks.nccl_gpus(), ranks.real_gpu_count()

    assert interpreter().call(check) == ([], expected, len(expected))


def test_tensor_parallel_ranks_are_forked_before_transformers_can_start_the_gpu():
    def check():
        import sys

        from hf_rocm_patches.patches.transformers.tp_replicated_parameter import reproducer

        imported = []
        reproducer.run_ranks = lambda *_, **__: imported.append("transformers" in sys.modules)
        reproducer.run()
        return imported

    assert interpreter().call(check) == [False]


def test_a_faked_gpu_needs_no_per_row_matmul_which_the_cpu_of_torch_2_11_lacks():
    def check():
        import torch

        from hf_rocm_patches.patches.torchao.torchao_fp8_rdna4.reproducer import run

        torch._scaled_mm = lambda *_, **__: pytest.fail("the matmul ran on the CPU")
        return run()

    assert "e4m3fn" in interpreter("torchao==0.18.0").call(check)
