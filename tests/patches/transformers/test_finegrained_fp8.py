import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.patches.transformers._triton_fp8 import why_not_compiled
from hf_rocm_patches.patches.transformers.finegrained_fp8.reproducer import is_fp8, load, save_fp8_llama
from tests.support.gpu_identities import IDENTITIES, TORCH, WITH_FP8, become, listen, transformers_on_rocm
from tests.support.interpreters import interpreter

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


def dequantizes_on(identity):
    from transformers import FineGrainedFP8Config
    from transformers.quantizers import AutoHfQuantizer

    become(identity)
    quantizer = AutoHfQuantizer.from_config(FineGrainedFP8Config(), pre_quantized=True)
    quantizer.validate_environment(device_map={"": 0})
    return quantizer.quantization_config.dequantize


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


def test_the_result_is_transformers_own_dequantized_model_and_only_the_unasked_is_warned_of():
    def compare():
        import torch
        from transformers import FineGrainedFP8Config

        become("gfx1100")
        said = listen(ID)
        save_fp8_llama(".")
        asked = load(".", quantization_config=FineGrainedFP8Config(dequantize=True))
        assert said() == []
        torch.testing.assert_close(load(".").state_dict(), asked.state_dict(), rtol=0, atol=0)
        assert said() == ["WARNING"] and not is_fp8(asked)
        hf_rocm_patches.revert()
        assert is_fp8(load("."))

    transformers_on_rocm().call(compare)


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
def test_transformers_4_cannot_dequantize_and_refuses():
    def load_on_each():
        become("gfx942")
        save_fp8_llama(".")
        assert is_fp8(load("."))
        become("gfx90a")
        with pytest.raises(ValueError, match=r"Triton 3\.4 cannot compile FP8 kernels for gfx90a.*transformers 5"):
            load(".")

    interpreter("transformers==4.57.6", "triton==3.4.0", preload=TORCH).call(load_on_each)
