import os

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu, kernels_for
from hf_rocm_patches.patches.bitsandbytes.bnb_4bit_gemm.reproducer import compare_paths
from hf_rocm_patches.testing import BugReproduced
from hf_rocm_patches.testing.simulation import fake_gpu, fake_rocm_build
from tests.support.interpreters import interpreter

FUSED, UNFUSED = ["cgemm_4bit_bf16"], ["cdequantize_blockwise_bf16_nf4"]


@pytest.fixture
def python(rocm_torch):
    return interpreter(preload=("torch._dynamo",), path=[rocm_torch], HF_ROCM_PATCHES_DISABLE="bnb-torch-fallback")


def start(architecture="gfx1100", hip="6.4.43484", override=None):
    if override:
        os.environ["BNB_ROCM_VERSION"] = override
    fake_rocm_build(hip=hip, rocm=None)
    fake_gpu(architecture)
    import_on_fake_gpu()


@pytest.mark.parametrize(
    ("architecture", "hip", "override", "expected"),
    [
        ("gfx1100", "6.4.43484", None, UNFUSED),
        ("gfx1100", "6.3.42131", None, UNFUSED),  # No library is built for 6.3, so that of 6.4 is loaded.
        ("gfx1100", "7.1.25424", "64", UNFUSED),
        ("gfx1100", "6.4.43484", "71", FUSED),
        ("gfx1100", "7.1.25424", None, FUSED),
        *((name, "6.4.43484", None, UNFUSED) for name in ("gfx90a", "gfx942", "gfx1030", "gfx1151", "gfx1201")),
        ("gfx90a", "7.0.51831", None, FUSED),
        ("gfx1310", "6.4.43484", None, FUSED),
    ],
)
def test_only_that_library_avoids_the_kernel(python, architecture, hip, override, expected):
    def decode():
        start(architecture, hip, override)
        return [kernels_for(rows) for rows in (1, 4)]

    assert python.call(decode) == [expected, expected]
    assert python.output.count("HF_ROCM_PATCHES_DISABLE=bnb-4bit-gemm") == (expected == UNFUSED)


def test_a_job_that_never_uses_the_kernel_gets_no_warning(python):
    def train():
        start()
        return kernels_for(rows=64)

    assert python.call(train) == UNFUSED
    assert "bnb-4bit-gemm" not in python.output


def test_each_gpu_is_judged_by_itself_and_revert_restores_the_kernel(python):
    def check():
        import torch

        start("gfx1310")
        unknown = torch.cuda.get_device_properties(0)
        fake_gpu("gfx1100")
        rdna3 = torch.cuda.get_device_properties(0)
        torch.cuda.get_device_properties = [unknown, rdna3].__getitem__
        from bitsandbytes.backends.cuda import ops

        def choices():
            return [ops._gemm_4bit_use_custom_fn(index, torch.bfloat16, 4, 256, 512) for index in (0, 1)]

        assert choices() == [True, False]
        assert ops._gemm_4bit_use_custom_rocm(1, torch.bfloat16, 8, 256, 512)
        hf_rocm_patches.revert("bnb-4bit-gemm")
        assert choices() == [True, True]

    python.call(check)


def test_a_library_that_failed_to_load_keeps_its_own_error(python):
    def check():
        import torch

        os.environ["BNB_ROCM_VERSION"] = "1"
        fake_gpu("gfx1100")
        torch._C._cuda_getCurrentRawStream = lambda _: 0
        import bitsandbytes  # noqa: F401

        with pytest.raises(RuntimeError, match=r"lib\.cgemm_4bit_bf16"):
            kernels_for(rows=1)

    python.call(check)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["halved", "nan", "unrelated"])
def test_on_a_gpu_the_comparison_sees_a_faulty_kernel_and_the_patch_avoids_it(fault):
    def check():
        import torch

        if not torch.cuda.is_available():
            return False
        from bitsandbytes import cextension
        from bitsandbytes.backends.cuda import ops

        hf_rocm_patches.revert("bnb-4bit-gemm")
        print(compare_paths())

        kernel = ops._gemm_4bit_kernel_impl
        spoil = {"halved": lambda out: out / 2, "nan": lambda out: out * torch.nan, "unrelated": torch.randn_like}
        ops._gemm_4bit_kernel_impl = lambda *args: spoil[fault](kernel(*args))
        with pytest.raises(BugReproduced, match="off dequantize and linear"):
            compare_paths()

        cextension.lib._lib._name = "libbitsandbytes_rocm64.so"
        fake_gpu("gfx1100")
        hf_rocm_patches.apply("bnb-4bit-gemm")
        print(compare_paths())
        return True

    if not interpreter().call(check):
        pytest.skip("the fused kernel needs a GPU")
