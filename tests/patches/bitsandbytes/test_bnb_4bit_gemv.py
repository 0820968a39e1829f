import pytest

from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu, on_the_gpu_backend
from hf_rocm_patches.testing import TORCH, fake_gpu, fake_rocm_build, relative_error
from tests.support.gpu_identities import listen
from tests.support.interpreters import interpreter


def old():
    return interpreter("bitsandbytes==0.49.2", preload=TORCH)


def start(gpu, hip="7.1.25424"):
    fake_rocm_build(hip=hip)
    fake_gpu(gpu)
    import_on_fake_gpu()
    return listen("bnb-4bit-gemv")


def decode(gpu, hip):
    import torch

    said = start(gpu, hip)
    from bitsandbytes import functional

    with on_the_gpu_backend() as launched:
        packed, state = functional.quantize_4bit(torch.randn(8, 64), quant_type="nf4")
        launched.clear()
        for _ in range(2):
            functional.gemv_4bit(torch.randn(1, 64), packed.t(), state=state)
    return set(launched), said()


@pytest.mark.parametrize(
    ("gpu", "hip", "expected"),
    [
        ("gfx90a", "7.1.25424", ({"cdequantize_blockwise_fp32_nf4"}, ["WARNING"])),
        ("gfx950", "7.13.26154", ({"cdequantize_blockwise_fp32_nf4"}, ["WARNING"])),  # With bnb-rocm-library's choice.
        ("gfx1100", "7.1.25424", ({"cgemm_4bit_inference_naive_fp32"}, [])),
        ("gfx906", "7.1.25424", (set(), [])),  # bnb-torch-fallback has taken over.
    ],
)
def test_only_warps_of_64_avoid_the_kernel(gpu, hip, expected):
    assert old().call(decode, gpu, hip) == expected


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_every_row_of_the_product_is_right(kind):
    def check():
        import torch

        start("gfx942")
        from bitsandbytes import functional
        from bitsandbytes.backends.cuda import ops
        from bitsandbytes.backends.default import ops as in_torch

        def dequantize(packed, scales, blocksize, quant_type, dtype, out):  # The fake library computes nothing.
            codes = torch.stack([packed.flatten() >> 4, packed.flatten() & 15], dim=1).long().view(-1, blocksize)
            out.copy_((in_torch.CODE[quant_type][codes] * scales[:, None]).view(out.shape))

        ops._dequantize_4bit_impl = dequantize
        inputs, weight = torch.randn(1, 1, 128), torch.randn(32, 128)
        packed, state = functional.quantize_4bit(weight, quant_type=kind)
        with on_the_gpu_backend():
            assert relative_error(functional.gemv_4bit(inputs, packed.t(), state=state), inputs @ weight.T) < 0.25

    old().call(check)
