import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.patches.diffusers.diffusers_fp8.reproducer import fp8_layer_and_reference
from hf_rocm_patches.testing.low_precision import as_if_on_gpu, unless_fp8_matmul
from tests.support.gpu_identities import (
    IDENTITIES_WITH_SIBLINGS_SLOW,
    TORCH,
    UPSTREAM_DECIDES,
    WITH_OCP_FP8,
    become,
    listen,
)
from tests.support.interpreters import interpreter

ID = "diffusers-fp8"


@pytest.fixture
def python():
    """What diffusers imports is loaded once; diffusers itself is loaded in each fork."""
    return interpreter("diffusers==0.43.0", preload=(*TORCH, "accelerate", "bitsandbytes", "peft"))


def some_inputs():
    import torch

    return torch.randn(2, 8, 32, dtype=torch.bfloat16)


@pytest.mark.parametrize("identity", IDENTITIES_WITH_SIBLINGS_SLOW)
def test_the_fp8_matmul_is_used_exactly_where_the_gpu_has_ocp_fp8(python, identity):
    def run_twice():
        become(identity)
        said = listen(ID)
        layer, _ = fp8_layer_and_reference()
        return [unless_fp8_matmul(layer, as_if_on_gpu(some_inputs())) is None for _ in range(2)], said()

    expected = ([True] * 2, []) if identity in WITH_OCP_FP8 | UPSTREAM_DECIDES else ([False] * 2, ["WARNING"])
    assert python.call(run_twice) == expected


def test_the_gpu_is_asked_at_each_call(python):
    def run_on_each():
        become("gfx90a")
        layer, _ = fp8_layer_and_reference()
        inputs = as_if_on_gpu(some_inputs())
        return {name for name in ARCHITECTURES if become(name) or unless_fp8_matmul(layer, inputs) is None}

    assert python.call(run_on_each) == WITH_OCP_FP8


@pytest.mark.parametrize("bias", [True, False])
def test_the_fallback_is_diffusers_own_bit_for_bit(python, bias):
    def compare():
        become("gfx942")
        import torch

        layer, _ = fp8_layer_and_reference(bias=bias)
        inputs = some_inputs()
        fallback = layer(as_if_on_gpu(inputs))
        hf_rocm_patches.revert()
        torch.testing.assert_close(fallback.as_subclass(torch.Tensor), layer(inputs), rtol=0, atol=0)

    python.call(compare)


def test_inputs_on_the_cpu_do_not_start_the_gpu(python):
    def run_on_cpu():
        become("gfx90a")
        import torch

        layer, _ = fp8_layer_and_reference()
        torch.cuda.is_available = lambda: pytest.fail("the GPU was asked")
        return tuple(layer(some_inputs()).shape)

    assert python.call(run_on_cpu) == (2, 8, 16)


def test_the_gpu_that_holds_the_inputs_decides(python):
    def run_on_each():
        become("gfx1201")
        from types import SimpleNamespace

        import torch

        layer, _ = fp8_layer_and_reference()
        gpus = [SimpleNamespace(gcnArchName=name) for name in ("gfx1201", "gfx1036")]
        torch.cuda.get_device_properties = lambda device: gpus[getattr(device, "index", device)]
        used_fp8 = []
        for device in ("cuda:0", "cuda:1"):
            inputs = some_inputs().as_subclass(
                type("OnGpu", (torch.Tensor,), {"is_cuda": True, "device": torch.device(device)})
            )
            used_fp8.append(unless_fp8_matmul(layer, inputs) is None)
        return used_fp8

    assert python.call(run_on_each) == [True, False]


@pytest.mark.parametrize(("identity", "uses_fp8"), [("gfx942", False), ("gfx950", True)])
def test_the_layer_still_compiles_into_one_graph(python, identity, uses_fp8):
    def trace():
        become(identity)
        said = listen(ID)
        import torch
        from torch._dynamo.variables import ConstantVariable, TensorVariable

        layer, _ = fp8_layer_and_reference()
        # Dynamo refuses `as_if_on_gpu`'s subclass, and saves the GPU's random state.
        TensorVariable.method_attr_is_cuda = lambda *_: ConstantVariable.create(True)
        torch.cuda.get_rng_state, torch.cuda.set_rng_state = torch.get_rng_state, torch.set_rng_state
        graphs = []

        def record(graph, _inputs):
            graphs.append(graph.code)
            return graph

        torch.compile(layer, backend=record, fullgraph=True)(some_inputs())
        return ["_scaled_mm" in code for code in graphs], said()

    assert python.call(trace) == ([uses_fp8], [] if uses_fp8 else ["WARNING"])
