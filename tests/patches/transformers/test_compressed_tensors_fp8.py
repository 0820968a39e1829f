from pathlib import Path

import hf_rocm_patches
from hf_rocm_patches.patches.transformers.compressed_tensors_fp8.reproducer import (
    load,
    logits_unless_fp8_matmul,
    save_fp8_llama,
)
from hf_rocm_patches.testing import fake_rocm_build
from hf_rocm_patches.testing.low_precision import as_if_on_gpu
from tests.support.gpu_identities import (
    IDENTITIES,
    UPSTREAM_DECIDES,
    WITH_OCP_FP8,
    become,
    listen,
    transformers_on_rocm,
)

ID = "compressed-tensors-fp8"


def optimized_on(identity):
    become(identity)
    save_fp8_llama(".")
    return load(".", optimized=True)


def test_the_kernel_is_used_exactly_where_the_gpu_has_ocp_fp8():
    def run_on_each():
        model = optimized_on("gfx942")
        return {name for name in IDENTITIES if become(name) or logits_unless_fp8_matmul(model) is None}

    assert transformers_on_rocm().call(run_on_each) == WITH_OCP_FP8 | UPSTREAM_DECIDES


def test_rdna4_loses_the_kernel_with_a_torch_built_for_rocm_6_4():
    def run():
        model = optimized_on("gfx1201")
        fake_rocm_build(hip="6.4.43484", rocm=None)
        assert logits_unless_fp8_matmul(model) is not None

    python = transformers_on_rocm()
    python.call(run)
    assert python.output.count("gfx1201 with a torch built for ROCm 6.4 or older cannot") == 1


def test_a_layer_multiplies_by_the_weight_that_transformers_would_dequantize():
    def compare():
        import torch
        from transformers import CompressedTensorsConfig, LlamaForCausalLM

        model = optimized_on("gfx942")
        plain = LlamaForCausalLM.from_pretrained(".", quantization_config=CompressedTensorsConfig(dequantize=True))
        ours, theirs = (it.model.layers[0].mlp.up_proj for it in (model, plain))
        inputs = torch.randn(2, 3, 32, dtype=torch.bfloat16)
        assert torch.equal(ours(input=as_if_on_gpu(inputs)), inputs @ theirs.weight.T)

    transformers_on_rocm().call(compare)


def test_a_pass_leaves_the_weight_of_a_model_that_was_cast_as_it_is():
    def check():
        import torch

        model = optimized_on("gfx942").to(torch.bfloat16)
        before = model.model.layers[0].mlp.up_proj.weight.clone()
        assert logits_unless_fp8_matmul(model) is not None
        assert torch.equal(model.model.layers[0].mlp.up_proj.weight, before)

    transformers_on_rocm().call(check)


def test_what_is_saved_is_stocks_and_loading_alone_hears_nothing():
    def load_and_save(patched):
        if not patched:
            hf_rocm_patches.revert()
        said, model = listen(ID), optimized_on("gfx90a")
        model.save_pretrained("saved")
        assert said() == []
        return {path.name: path.read_bytes() for path in Path("saved").iterdir()}

    assert transformers_on_rocm().call(load_and_save, True) == transformers_on_rocm().call(load_and_save, False)
