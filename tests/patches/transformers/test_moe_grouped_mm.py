import re

import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import TorchBuild
from hf_rocm_patches.patches.transformers._moe.defects import grouped_mm_defect
from hf_rocm_patches.patches.transformers._moe.reproduction import (
    grouped_mm_forbidden,
    job_results,
    on_gpu,
    run_against_eager_experts,
    tiny_qwen3_moe,
)
from hf_rocm_patches.patches.transformers.moe_grouped_mm import PATCH
from tests.support import moe as machines
from tests.support.interpreters import interpreter
from tests.support.moe import BANDWIDTH, BUILDS, HEALTHY, OLD_TORCH, on_rocm

WARNING = "HF_ROCM_PATCHES_DISABLE=moe-grouped-mm"
# 5.15 is the last without the cast, and 5.23 the last whose fallback has a backward that cannot be traced.
RELEASES = ["5.3.0", *(pytest.param(release, marks=pytest.mark.slow) for release in ("5.15.1", "5.23.0")), "5.27.1"]


@pytest.fixture(scope="module", params=RELEASES)
def python(request):
    return on_rocm(request.param)


@pytest.mark.parametrize(("build", "is_broken"), BUILDS, ids=str)
def test_only_the_reported_builds_lose_the_kernel(build, is_broken):
    def check():
        from transformers.integrations.moe import _can_use_grouped_mm

        machines.fake_machine(*build)
        experts, (states, *_) = machines.experts_of(on_gpu(tiny_qwen3_moe()))
        return _can_use_grouped_mm(states, experts.down_proj, None)

    python = on_rocm("5.27.1")
    assert python.call(check) is not is_broken
    assert (WARNING in python.output) is is_broken


@pytest.mark.parametrize(
    ("platform", "version", "hip", "is_broken"),
    [
        ("win32", "2.10.0+rocm7.12.0", "7.2.0", True),
        ("win32", "2.9.1+rocm7.2.1", "7.2.53211", True),
        ("win32", "2.11.0+rocmsdk20260301", "7.2.0", True),
        ("win32", "2.10.0+rocm7.14.0", "7.14.0", True),
        ("win32", "2.11.0+rocm7.13.0", "7.13.99004", False),
        ("win32", "2.13.0a0+git449b176", "7.15.26290", False),
        ("linux", "2.10.0+rocm7.12.0", "7.2.0", False),
        ("linux", "2.9.1+git8907517", "7.2.26015", False),
        ("linux", "2.9.1+git8907517", "7.0.51831", True),
        ("linux", "2.9.0+rocm7.9.0", "7.1.25390", True),
        ("linux", "2.9.1", "7.2.26015", True),
    ],
)
def test_the_system_and_the_builder_count(monkeypatch, platform, version, hip, is_broken):
    monkeypatch.setattr("sys.platform", platform)
    assert bool(grouped_mm_defect(TorchBuild(version, hip, None, None))) is is_broken


def test_the_job_equals_eager_experts_and_warns_once(python):
    def check():
        machines.fake_machine(*OLD_TORCH)
        with grouped_mm_forbidden():
            run_against_eager_experts()

    python.call(check)
    assert python.output.count(WARNING) == 1


@pytest.mark.parametrize(("build", "uses_gpu"), [(HEALTHY, True), (OLD_TORCH, False)])
def test_a_healthy_build_and_experts_on_the_cpu_are_bit_identical_to_stock(python, build, uses_gpu):
    def check():
        import torch

        machines.fake_machine(*build, **BANDWIDTH)
        if not uses_gpu:
            torch.cuda.get_device_properties = lambda *_: pytest.fail("this starts HIP")
        place = on_gpu if uses_gpu else lambda model: model
        patched = job_results(place(tiny_qwen3_moe()))
        hf_rocm_patches.revert()
        torch.testing.assert_close(patched, job_results(place(tiny_qwen3_moe())), rtol=0, atol=0)

    python.call(check)
    assert WARNING not in python.output


@pytest.mark.parametrize(("weights", "states"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_the_fallback_takes_mixed_types_under_autocast(python, weights, states):
    def check():
        import torch

        machines.fake_machine(*OLD_TORCH)
        results = []
        for implementation in (None, "eager"):
            model = tiny_qwen3_moe(experts_implementation=implementation).to(getattr(torch, weights))
            experts, (hidden, *routing) = machines.experts_of(on_gpu(model))
            with grouped_mm_forbidden(), torch.autocast("cpu", torch.bfloat16):
                results.append(machines.output_and_gradients(experts, (hidden.to(getattr(torch, states)), *routing)))
        machines.assert_near(*results, tolerance=0.03)

    python.call(check)


def test_the_whole_model_trains_as_one_graph_under_autocast(python):
    def check():
        import torch

        machines.fake_machine_for_compiling(*OLD_TORCH)
        operators, results, tokens = set(), [], torch.arange(3, 15).view(2, 6)
        model, eager = tiny_qwen3_moe().bfloat16(), tiny_qwen3_moe(experts_implementation="eager").bfloat16()
        for forward in (machines.compiled(model, operators), eager):
            with torch.autocast("cpu", torch.bfloat16):
                logits = forward(tokens, use_cache=False).logits.float()
            results.append([logits, *torch.autograd.grad(logits.square().sum(), list(forward.parameters()))])
        machines.assert_near(*results, tolerance=0.05)
        assert {name for name in operators if "grouped_mm" in name} == {"hf_rocm_patches.grouped_mm_fallback.default"}
        assert torch.Tag.cudagraph_unsafe in torch.ops.hf_rocm_patches.grouped_mm_fallback.default.tags

    python.call(check)


def test_an_edited_function_is_compiled_in_place_of_our_operator():
    def check():
        from transformers.integrations import moe

        stock, operators = moe._grouped_mm, set()
        moe._grouped_mm = lambda *args, **kwargs: stock(*args, **kwargs).cos()
        hf_rocm_patches.apply(PATCH.id)
        machines.fake_machine_for_compiling(*OLD_TORCH, **BANDWIDTH)
        experts, arguments = machines.experts_of(tiny_qwen3_moe())
        machines.compiled(experts, operators)(*arguments)
        assert "cos" in operators and "hf_rocm_patches" not in str(operators)

    interpreter(preload=("tests.support.moe:preload",), HF_ROCM_PATCHES=0).call(check)


def test_a_healthy_build_compiles_to_the_graph_of_stock():
    def check():
        import torch

        machines.fake_machine(*HEALTHY, **BANDWIDTH)
        torch.cuda.is_available = lambda: False  # Or the compiler would look for CUDA.
        experts, arguments = machines.experts_of(tiny_qwen3_moe().bfloat16())
        patched, stock = set(), set()
        machines.compiled(experts, patched)(*arguments)
        hf_rocm_patches.revert()
        machines.compiled(experts, stock)(*arguments)
        assert patched == stock
        assert any("grouped_mm" in name for name in stock)

    on_rocm("5.27.1").call(check)


def test_an_exported_program_holds_no_operator_of_ours():
    def check():
        import torch

        machines.fake_machine_for_compiling(*OLD_TORCH)
        experts, arguments = machines.experts_of(tiny_qwen3_moe().bfloat16())
        return torch.export.export(experts, arguments).graph_module.code

    code = on_rocm("5.27.1").call(check)
    assert "transformers.grouped_mm_fallback" in code
    assert "hf_rocm_patches" not in code


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_on_a_gpu_the_fallback_equals_eager_experts_under_inductor(mode):
    def check():
        import torch

        if not torch.cuda.is_available():
            return False
        model, eager = (tiny_qwen3_moe(experts_implementation=name).cuda() for name in ("grouped_mm", "eager"))
        machines.take_real_gpu_for(*OLD_TORCH[:2])
        results, tokens = [], torch.arange(3, 15, device="cuda").view(2, 6)
        with grouped_mm_forbidden():
            torch.testing.assert_close(job_results(model), job_results(eager), rtol=1e-3, atol=1e-4)
            for forward in (torch.compile(model, fullgraph=True, mode=mode), eager):
                for _ in range(3):  # A CUDA graph is recorded in the second step, and replayed in the third.
                    logits = forward(tokens, use_cache=False).logits
                    gradients = torch.autograd.grad(logits.square().sum(), list(forward.parameters()))
                results.append([tensor.clone() for tensor in (logits, *gradients)])
        machines.assert_near(*results, tolerance=1e-3)
        return True

    if not interpreter().call(check):
        pytest.skip("inductor's GPU code needs a GPU")


@pytest.mark.parametrize(
    "line",
    [
        "  RuntimeError: grouped gemm is not supported on ROCM",
        "  #1 at::cuda::_grouped_mm(...) (torch_hip.dll+0x270c4a9)",
    ],
)
def test_the_reported_lines_are_recognized(line):
    assert any(re.search(pattern, line) for pattern in PATCH.log_patterns)
