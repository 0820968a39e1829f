import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.patches.transformers._moe.reproduction import tiny_qwen3_moe
from hf_rocm_patches.patches.transformers._triton_fp8 import why_not_compiled
from hf_rocm_patches.patches.transformers.finegrained_fp8.reproducer import (
    BLOCK,
    load,
    run,
    save_fp8_llama,
    triton_forbidden,
)
from hf_rocm_patches.testing import BugReproduced, relative_error
from tests.support.gpu_identities import IDENTITIES, TORCH, WITH_FP8, become, listen, transformers_on_rocm
from tests.support.interpreters import interpreter
from tests.support.moe import experts_of

ID = "finegrained-fp8"
WITHOUT_FP8 = set(ARCHITECTURES) - WITH_FP8
GCN, RDNA_1_AND_2 = {"gfx900", "gfx906"}, {name for name in ARCHITECTURES if name.startswith("gfx10")}
COMPILED_FOR = GCN | {"gfx908", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1201", "gfx1250"}
CANNOT_COMPILE = {
    "3.2.0": set(ARCHITECTURES),
    "3.3.1": set(ARCHITECTURES) - {"gfx950"},
    "3.4.0": WITHOUT_FP8 | {"gfx1250"},
    "3.5.1": GCN | RDNA_1_AND_2 | {"gfx1250"},
    "3.6.0": GCN,
    "3.7.1": GCN,
    "3.8.0": {"gfx900"},
    "3.9.0": RDNA_1_AND_2 | {"gfx900"},
}


def fp8_layer(rows=4, columns=4, block=(4, 4), kind="FP8Linear", **options):
    import torch
    from transformers.integrations import finegrained_fp8

    layer = getattr(finegrained_fp8, kind)(columns, rows, block_size=block, **options)
    for parameter in layer.parameters():
        parameter.data = (torch.rand(parameter.shape) + 0.5).to(parameter.dtype)
    return layer


def dequantizes_on(identity):
    import torch

    become(identity)
    with contextlib.suppress(BugReproduced), triton_forbidden():
        return fp8_layer()(torch.ones(4)) is not None
    return False


def dequantized_with(release):
    """Only Triton's version is read. The slow test below holds these answers to the real compiler."""
    sys.modules["triton"] = release and SimpleNamespace(__version__=release)
    return set(filter(dequantizes_on, IDENTITIES))


@pytest.mark.parametrize(("release", "expected"), [*CANNOT_COMPILE.items(), (None, WITHOUT_FP8), ("3.30.0", set())])
def test_it_dequantizes_exactly_where_the_kernels_do_not_compile(release, expected):
    assert transformers_on_rocm().call(dequantized_with, release) == expected


@pytest.mark.parametrize("label", ["rocm7.0.0.git9c7bc0a3", "git669b31ac.rocm10.1.0"])
def test_amds_fork_of_triton_is_trusted_on_gpus_with_fp8(label):
    def with_the_fork():
        Path("triton-3.3.1.dist-info").mkdir()
        Path("triton-3.3.1.dist-info/METADATA").write_text(f"Name: triton\nVersion: 3.3.1+{label}\n")
        sys.path.insert(0, os.getcwd())
        return dequantized_with("3.3.1")

    assert transformers_on_rocm().call(with_the_fork) == WITHOUT_FP8


@pytest.mark.parametrize("checkpoint", ["bf16", "fp8"])
def test_what_is_saved_and_the_users_config_are_stocks(checkpoint):
    def load_and_save(patched):
        from transformers import FineGrainedFP8Config

        become("gfx90a")
        sys.modules["triton"] = SimpleNamespace(__version__="3.4.0")
        said, config = listen(ID), FineGrainedFP8Config(weight_block_size=(BLOCK, BLOCK))
        plain = save_fp8_llama("." if checkpoint == "fp8" else tempfile.mkdtemp(dir="."))
        if checkpoint == "bf16":
            plain.save_pretrained(".")
        if not patched:
            hf_rocm_patches.revert()
        model = load(".", quantization_config=config)
        assert said() == []
        if patched:  # Nor does running it change anything.
            model(model.dummy_inputs["input_ids"])
        model.save_pretrained("saved")
        return config.to_json_string(), {path.name: path.read_bytes() for path in Path("saved").iterdir()}

    patched, stock = (transformers_on_rocm().call(load_and_save, patched) for patched in (True, False))
    assert patched == stock and b"F8_E4M3" in stock[1]["model.safetensors"]


def test_it_computes_as_transformers_own_dequantized_model_and_only_the_unasked_is_warned_of():
    def compare():
        import torch
        from transformers import FineGrainedFP8Config

        become("gfx1100")
        said, tokens = listen(ID), torch.arange(16)[None]
        save_fp8_llama(".")
        expected = load(".", quantization_config=FineGrainedFP8Config(dequantize=True))(tokens).logits
        assert said() == []
        assert torch.equal(load(".")(tokens).logits, expected) and said() == ["WARNING"]

    transformers_on_rocm().call(compare)


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 10, "columns": 7, "has_bias": True},
        {"block": None, "activation_scheme": "static"},
        {"rows": 8, "block": (1, 2), "scale_fmt": "ue8m0"},
    ],
    ids=["blocks cut short", "one scale", "scales of one byte"],
)
def test_every_form_of_layer_passes_gradients_on_and_compiles_whole(options):
    def compare():
        import torch
        from transformers.integrations.finegrained_fp8 import _dequantize_fp8_weight

        become("gfx1100")
        layer = fp8_layer(**options)
        weight = _dequantize_fp8_weight(layer.weight.data, layer.weight_scale_inv.data, layer.block_size, torch.float)
        inputs = torch.randn(3, layer.in_features, requires_grad=True)
        torch.testing.assert_close(layer(input=inputs), torch.nn.functional.linear(inputs, weight, layer.bias))
        torch.testing.assert_close(torch.autograd.grad(layer(inputs).sum(), inputs)[0][0], weight.sum(0))
        torch.cuda.get_rng_state, torch.cuda.set_rng_state = torch.get_rng_state, torch.set_rng_state  # For dynamo.
        assert torch.equal(torch.compile(layer, fullgraph=True, backend="eager")(inputs), layer(inputs))

    transformers_on_rocm().call(compare)


def test_a_grouped_layer_and_experts_in_fp4():
    def compare():
        import torch
        from transformers.integrations.finegrained_fp8 import FP8Experts

        become("gfx1100")
        layer, inputs = fp8_layer(8, kind="FP8GroupedLinear", n_groups=2), torch.randn(3, 2, 4)
        weight = layer.weight.float().view(2, 4, 4) * layer.weight_scale_inv[:, :, None]
        torch.testing.assert_close(layer(inputs), torch.einsum("bgi,goi->bgo", inputs, weight))
        experts = FP8Experts(tiny_qwen3_moe().config, block_size=(128, 128), expert_dtype="fp4")
        ones_and_twos = torch.full((1, 16), 0x42, dtype=torch.int8)
        assert experts.linear(torch.ones(1, 32), ones_and_twos, torch.full((1, 1), 2.0)).item() == 96

    transformers_on_rocm().call(compare)


def errors_of_quantized_experts(*implementations):
    import torch
    from safetensors.torch import load_file, save_file

    become("gfx90a")
    plain = tiny_qwen3_moe(intermediate_size=16).to(torch.bfloat16)
    plain.config.update({"num_local_experts": 4})  # The only name that 5.0's FP8 experts know.
    plain.save_pretrained(".")
    tensors = load_file("model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scales = tensors[f"{name}_scale_inv"] = torch.rand([size // 16 for size in tensors[name].shape]) + 0.5
        tensors[name] = (tensors[name] / torch.kron(scales, torch.ones(16, 16))).to(torch.float8_e4m3fn)
    save_file(tensors, "model.safetensors", metadata={"format": "pt"})
    plain.config.update({"quantization_config": {"quant_method": "fp8", "weight_block_size": [16, 16]}})
    plain.config.save_pretrained(".")
    experts, (hidden, chosen, shares) = experts_of(plain)
    arguments, errors = (hidden.bfloat16(), chosen, shares.bfloat16()), []
    expected = experts(*arguments)
    for name in implementations:
        model = type(plain).from_pretrained(".", experts_implementation=name, device_map="cpu")
        with triton_forbidden():
            errors.append(relative_error(model.model.layers[0].mlp.experts(*arguments), expected))
    return errors


def test_experts_run_with_every_implementation_that_needs_triton():
    names = (None, "eager", "batched_mm", "grouped_mm")
    [error] = set(transformers_on_rocm().call(errors_of_quantized_experts, *names))
    assert 0 < error < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("release", ["5.0.0", "5.3.0", "5.6.2", "5.13.0", "5.22.2"])
def test_experts_run_on_older_releases(release):
    python = interpreter(f"transformers=={release}", "triton==3.4.0", preload=TORCH)
    assert 0 < python.call(errors_of_quantized_experts, None)[0] < 0.1


def gpus_that_do_not_compile():
    import triton
    from transformers.integrations.finegrained_fp8 import _w8a8_block_fp8_matmul, act_quant_kernel
    from triton.backends.compiler import GPUTarget

    def compiles(kernel, pointers, constants, gpu):
        types = dict.fromkeys(kernel.arg_names, "i32") | pointers | dict.fromkeys(constants, "constexpr")
        target = GPUTarget("hip", gpu.name, 64 if gpu.capability[0] == 9 else 32)
        try:
            triton.compile(triton.compiler.ASTSource(kernel, types, constants), target=target)
        except (triton.CompilationError, RuntimeError) as error:
            assert "fp8e4nv not supported" in str(error) or "PassManager::run failed" in str(error)
            return False
        return True

    os.environ["TRITON_CACHE_DIR"] = os.getcwd()
    convert = act_quant_kernel, {"x_ptr": "*bf16", "y_ptr": "*fp8e4nv", "s_ptr": "*fp32"}, {"BLOCK_SIZE": 128}
    matrices = {"A": "*fp8e4nv", "B": "*fp8e4nv", "C": "*bf16", "As": "*fp32", "Bs": "*fp32"}
    tiles = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 8}
    tiles |= {"stride_ak": 1, "stride_bk": 1}  # A launch makes constants of these.
    failing = set()
    for gpu in map(ARCHITECTURES.get, COMPILED_FOR):
        converts = compiles(*convert, gpu)
        multiplies = converts and compiles(_w8a8_block_fp8_matmul, matrices, tiles, gpu)
        assert converts == (why_not_compiled(gpu, multiplies=False) is None), gpu.name
        assert multiplies == (why_not_compiled(gpu, multiplies=True) is None), gpu.name
        failing |= set() if multiplies else {gpu.name}
    return failing


@pytest.mark.slow
@pytest.mark.parametrize("release", CANNOT_COMPILE)
def test_the_table_is_what_triton_does_with_transformers_kernels(release):
    # Up to 3.4 the last step calls ROCm's linker, which has no say in this.
    python = interpreter("transformers==4.57.6", f"triton=={release}", TRITON_HIP_LLD_PATH=shutil.which("true"))
    expected = CANNOT_COMPILE[release] & COMPILED_FOR
    assert python.call(gpus_that_do_not_compile, time_limit=900) == expected


@pytest.mark.slow
def test_transformers_4_runs_it_too():
    python = interpreter("transformers==4.57.6", "triton==3.4.0", preload=TORCH)
    assert python.call(run) == "on gfx90a the checkpoint runs"
