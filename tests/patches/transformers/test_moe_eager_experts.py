import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.transformers._moe.reproduction import (
    grouped_mm_forbidden,
    job_results,
    on_gpu,
    tiny_qwen3_moe,
)
from tests.support import moe as machines
from tests.support.moe import HEALTHY, OLD_TORCH, on_rocm

WARNING = "HF_ROCM_PATCHES_DISABLE=moe-eager-experts"


@pytest.fixture(params=["5.0.0", pytest.param("5.2.0", marks=pytest.mark.slow)])
def python(request):
    return on_rocm(request.param)


@pytest.mark.parametrize("choice", [None, "grouped_mm"])
def test_the_job_equals_torchs_kernel_and_keeps_its_config(python, choice):
    def check():
        import torch

        machines.fake_machine(*OLD_TORCH)
        model = on_gpu(tiny_qwen3_moe(experts_implementation=choice))
        with grouped_mm_forbidden():
            torch_free = job_results(model)
        torch.testing.assert_close(torch_free, job_results(tiny_qwen3_moe()))
        return model.config._experts_implementation

    assert python.call(check) == "grouped_mm"
    assert python.output.count(WARNING) == 1


@pytest.mark.parametrize(("build", "uses_gpu"), [(HEALTHY, True), (OLD_TORCH, False)])
def test_a_healthy_build_and_experts_on_the_cpu_are_bit_identical_to_stock(python, build, uses_gpu):
    def check():
        import torch

        machines.fake_machine(*build)
        torch.cuda.get_device_properties = lambda *_: pytest.fail("this starts HIP")
        place = on_gpu if uses_gpu else lambda model: model
        patched = job_results(place(tiny_qwen3_moe()))
        hf_rocm_patches.revert()
        torch.testing.assert_close(patched, job_results(place(tiny_qwen3_moe())), rtol=0, atol=0)

    python.call(check)
    assert WARNING not in python.output


def test_transposed_weights_a_bias_and_rows_of_another_rank(python):
    def check():
        import torch
        from transformers.integrations.moe import _grouped_linear

        from hf_rocm_patches.patches.transformers._moe.reproduction_weights import _OnGpu

        machines.fake_machine(*OLD_TORCH)
        rows, weight, bias = torch.randn(7, 4), torch.randn(3, 4, 8), torch.randn(7, 8)
        options = {"bias": bias, "offs": torch.tensor([2, 2, 5], dtype=torch.int32), "is_transposed": True}
        with grouped_mm_forbidden():
            output = _grouped_linear(rows, weight.as_subclass(_OnGpu), **options)
        torch.testing.assert_close(output[:5], _grouped_linear(rows, weight, **options)[:5])
        assert torch.equal(output[5:], bias[5:])

    python.call(check)


def test_the_model_trains_under_autocast_and_compiles_with_graph_breaks(python):
    def check():
        import torch
        from transformers.integrations import moe

        from hf_rocm_patches.patches.transformers.moe_eager_experts import _one_after_another

        experts, arguments = machines.experts_of(tiny_qwen3_moe())
        expected = machines.output_and_gradients(experts, arguments)
        moe._grouped_linear = _one_after_another  # The compiler would believe weights that pretend, and look for CUDA.
        with grouped_mm_forbidden(), torch.autocast("cpu", torch.bfloat16):
            actual = machines.output_and_gradients(torch.compile(experts, backend="aot_eager"), arguments)
        machines.assert_near(actual, expected, tolerance=0.03)

    python.call(check)
