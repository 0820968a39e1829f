import sys
from types import SimpleNamespace

import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.patches.transformers.quantizer_gates.reproducer import refusal
from hf_rocm_patches.testing import tiny_llama
from hf_rocm_patches.testing.simulation import ensure_installed
from tests.support.gpu_identities import IDENTITIES, WITH_FP8, become, transformers_on_rocm

WITHOUT_FP8 = set(ARCHITECTURES) - WITH_FP8


def newly_refused(name, pre_quantized, triton=None, **options):
    """The type of each new error, by GPU. What transformers refuses by itself must keep its words."""
    import transformers

    ensure_installed("fbgemm_gpu")
    ensure_installed("fp_quant")
    sys.modules["triton"] = triton and SimpleNamespace(__version__=triton)
    config = getattr(transformers, name)(**options)

    def errors():
        return {gpu: become(gpu) or refusal(config, pre_quantized=pre_quantized) for gpu in IDENTITIES}

    patched = errors()
    hf_rocm_patches.revert()
    stock = errors()
    assert all(patched[gpu] == error for gpu, error in stock.items() if error)
    new = {gpu: error for gpu, error in patched.items() if error != stock[gpu]}
    assert all(gpu in error for gpu, error in new.items())
    return {gpu: error.partition(":")[0] for gpu, error in new.items()}


def test_no_amd_gpu_passes_for_blackwell():
    expected = {name: "RuntimeError" for name, gpu in ARCHITECTURES.items() if gpu.capability >= (10, 0)}
    assert transformers_on_rocm().call(newly_refused, "NVFP4Config", False) == expected


def test_fbgemm_needs_fp8_to_quantize():
    refused = transformers_on_rocm().call(newly_refused, "FbgemmFp8Config", False)
    assert refused == dict.fromkeys(WITHOUT_FP8 - {"gfx908", "gfx90a"}, "ValueError")


@pytest.mark.parametrize(
    ("name", "options"),
    [("FbgemmFp8Config", {}), ("FPQuantConfig", {"pseudoquantization": True, "forward_dtype": "nvfp4"})],
)
def test_a_quantized_checkpoint_is_warned_of_and_still_loads(name, options):
    python = transformers_on_rocm()
    assert python.call(newly_refused, name, True, "3.6.0", **options) == {}
    warnings = [line for line in python.output.splitlines() if "expect its forward pass to fail" in line]
    expected = {"gfx900", "gfx906"} if options else WITHOUT_FP8
    assert {gpu for gpu in IDENTITIES if any(gpu in line for line in warnings)} == expected


@pytest.mark.parametrize(
    ("dtype", "triton", "expected"),
    [("nvfp4", "3.4.0", WITHOUT_FP8 | {"gfx1250"}), ("nvfp4", "3.8.0", {"gfx900"}), ("mxfp4", "3.4.0", set())],
)
def test_fp_quant_needs_a_triton_that_converts_to_fp8(dtype, triton, expected):
    options = {"pseudoquantization": True, "forward_dtype": dtype}
    refused = transformers_on_rocm().call(newly_refused, "FPQuantConfig", False, triton, **options)
    assert refused == dict.fromkeys(expected, "ValueError")


def test_fp_quant_with_master_weights_is_warned_of_and_still_loads():
    python, options = transformers_on_rocm(), {"pseudoquantization": True, "forward_dtype": "nvfp4"}
    assert python.call(newly_refused, "FPQuantConfig", False, "3.4.0", store_master_weights=True, **options) == {}
    assert "expect its forward pass to fail" in python.output


def test_from_pretrained_refuses_nvfp4_on_a_radeon():
    def load():
        from transformers import LlamaForCausalLM, NVFP4Config

        become("gfx1201")
        tiny_llama().save_pretrained(".")
        with pytest.raises(RuntimeError, match=r"NVFP4 requires an NVIDIA Blackwell GPU.*gfx1201"):
            LlamaForCausalLM.from_pretrained(".", quantization_config=NVFP4Config(), device_map="cuda:0")

    transformers_on_rocm().call(load)
