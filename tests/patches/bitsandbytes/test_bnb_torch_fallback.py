import os
import sys
from types import SimpleNamespace

import pytest

from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu, kernels_for, on_the_gpu_backend
from hf_rocm_patches.testing import TORCH, fake_gpu, fake_rocm_build, relative_error, tiny_llama
from tests.support.gpu_identities import listen
from tests.support.interpreters import interpreter

ID = "bnb-torch-fallback"
OLDEST, INSTALLED = "bitsandbytes==0.49.2", "bitsandbytes==0.50.2"
WITHOUT_KERNELS = {"get_context", "has_avx512bf16_cpu"}


def python(release=INSTALLED):
    return interpreter(release, preload=TORCH)


def start(*gpus, hip="7.2.26015"):
    """Returns the library that was loaded, and what the patch has said."""
    import torch

    fake_rocm_build(hip=hip)
    fake_gpu(gpus[0].partition(":")[0], count=len(gpus))
    torch.cuda.get_device_properties = lambda index: SimpleNamespace(gcnArchName=gpus[index or 0])
    torch.cuda.set_device = lambda _: None
    loaded = import_on_fake_gpu()
    sys.modules["bitsandbytes.functional"].is_on_gpu = lambda _: True  # The tensors are the CPU's.
    return loaded, listen(ID)


def forbid_compiling():
    import torch

    def compile_(function, **_):
        return lambda *_, **__: os._exit(1)  # bitsandbytes would catch an exception.

    torch.compile = compile_


@pytest.mark.parametrize(
    ("gpu", "hip", "library", "falls_back"),
    [
        *((gpu, "7.2.26015", "72", True) for gpu in ("gfx906", "gfx1031")),
        *((gpu, "7.2.26015", "72", False) for gpu in ("gfx1030", "gfx90a:sramecc+:xnack-")),
        ("gfx1031", "7.14.60850", "714", False),
        ("gfx906", "7.14.60850", "714", True),
        ("gfx950", "6.4.43484", "64", True),
        ("gfx1100", "6.3.42131", "64", False),
        ("gfx1100", "6.2.41134", None, True),
        ("gfx1100", "6.1.40091-a8dbc0c19", None, True),  # The library is not even loaded.
        ("gfx1100", "8.0.0", None, True),
    ],
)
def test_it_acts_where_the_library_cannot_and_says_so_once_at_the_first_call(gpu, hip, library, falls_back):
    def check():
        forbid_compiling()
        loaded, said = start(gpu, hip=hip)
        assert loaded == (library and f"libbitsandbytes_rocm{library}.so") and said() == []
        return [bool(kernels_for(rows)) for rows in (64, 128)], said()

    assert python().call(check) == (([False, False], ["WARNING"]) if falls_back else ([True, True], []))


def test_hip_6_2_keeps_a_library_that_was_built_for_it():
    assert python(OLDEST).call(lambda: start("gfx1100", hip="6.2.41134")[0]) == "libbitsandbytes_rocm62.so"


@pytest.mark.parametrize(
    ("gpus", "hip", "native"),
    [
        (["gfx1100", "gfx1036", "gfx1100"], "7.2.26015", [True, False, False]),
        (["gfx1100", "gfx1036", "gfx1100"], "6.4.43484", [True, False, True]),
    ],
)
def test_each_gpu_is_judged_as_hip_does(gpus, hip, native):
    def check():
        import torch

        start(*gpus, hip=hip)
        found = []
        for index in range(len(gpus)):
            torch.cuda.current_device = lambda index=index: index
            found.append(bool(kernels_for(rows=64)))
        return found

    assert python().call(check) == native


@pytest.mark.parametrize("release", [OLDEST, INSTALLED])
def test_qlora_learns_without_a_kernel_or_a_compiler(release):
    def check():
        import torch

        forbid_compiling()
        start("gfx1031")
        import bitsandbytes as bnb

        torch.manual_seed(0)
        dense = torch.nn.Linear(128, 128)
        down, up = torch.nn.Linear(128, 64, bias=False), torch.nn.Linear(64, 128, bias=False)
        optimizer_kind = bnb.optim.AdamW32bit if release == OLDEST else bnb.optim.PagedAdamW8bit
        optimizer = optimizer_kind([down.weight, up.weight], lr=0.01)
        inputs, losses = torch.randn(32, 128, requires_grad=True), []
        with on_the_gpu_backend() as launched:
            frozen = bnb.nn.Linear4bit(128, 128, quant_type="nf4", compress_statistics=True)
            frozen.load_state_dict(dense.state_dict())
            frozen.to("cpu")
            assert frozen.weight.dtype == torch.uint8 and relative_error(frozen(inputs), dense(inputs)) < 0.15
            for _ in range(20):
                loss = (frozen(inputs) + up(down(inputs))).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                losses.append(loss.item())
        assert set(launched) <= WITHOUT_KERNELS and losses[-1] < losses[0] / 4 and inputs.grad.abs().sum() > 0

    python(release).call(check)


def test_a_llama_in_8_and_4_bits_gives_its_own_logits():
    def check():
        import torch

        forbid_compiling()
        start("gfx906")
        import bitsandbytes as bnb

        model, tokens = tiny_llama(hidden_size=64, intermediate_size=128), torch.arange(8)[None]
        expected, mlp = model(tokens).logits, model.model.layers[0].mlp
        layers = {
            "up_proj": bnb.nn.Linear4bit(64, 128, bias=False),
            "down_proj": bnb.nn.Linear8bitLt(128, 64, bias=False, has_fp16_weights=False, threshold=6.0),
        }
        with on_the_gpu_backend() as launched:
            for name, layer in layers.items():
                layer.load_state_dict(getattr(mlp, name).state_dict())
                setattr(mlp, name, layer.to("cpu").eval())  # In training, a CPU's 8-bit layer multiplies floats.
            assert 0 < relative_error(model(tokens).logits, expected) < 0.05
        assert "get_context" in launched and set(launched) <= WITHOUT_KERNELS

    python().call(check)


def test_results_reach_the_callers_own_buffer():
    def check():
        import torch

        forbid_compiling()
        start("gfx906")
        from bitsandbytes import functional

        values, row = torch.randn(16, 256), torch.randn(1, 256)
        blocks, weight, product = torch.empty_like(values), torch.empty_like(values), torch.empty(1, 16)
        with on_the_gpu_backend():
            functional.dequantize_blockwise(*functional.quantize_blockwise(values), out=blocks)
            packed, state = functional.quantize_4bit(values, quant_type="nf4")
            functional.dequantize_4bit(packed, state, out=weight)
            functional.gemv_4bit(row, packed.t(), out=product, state=state)
        assert relative_error(blocks, values) < 0.02 and relative_error(weight, values) < 0.15
        assert relative_error(product, row @ weight.T) < 1e-5

    python().call(check)


def test_a_paged_optimizer_gets_ordinary_memory():
    def check():
        import torch

        _, said = start("gfx906")
        import bitsandbytes as bnb

        weight = torch.nn.Parameter(torch.ones(400, 400))
        weight.grad = torch.ones_like(weight)
        forbid_compiling()
        with on_the_gpu_backend() as launched:
            bnb.optim.PagedAdamW32bit([weight], lr=0.5, weight_decay=0).step()
        assert launched == [] and torch.allclose(weight, torch.tensor(0.5)) and said() == ["WARNING"] * 2
        state = bnb.functional.get_paged(2, 3, device=weight.device)
        bnb.functional.fill(state, value=7)
        assert state.equal(torch.full((2, 3), 7.0))

    python(OLDEST).call(check)


def test_what_has_no_torch_implementation_is_refused_and_bad_input_keeps_upstreams_error():
    def check():
        import torch

        start("gfx1031")
        import bitsandbytes as bnb

        weight = torch.nn.Parameter(torch.ones(64, 64))
        weight.grad = torch.ones_like(weight)
        refusal = r"no kernels for gfx1031 in libbitsandbytes_rocm72.so, and no torch implementation .* {}\b"
        with on_the_gpu_backend() as launched:
            with pytest.raises(NotImplementedError, match=refusal.format("cadam_8bit_blockwise_grad_fp32")):
                bnb.optim.AdamW8bit([weight]).step()
            with pytest.raises(NotImplementedError, match=refusal.format("cdequantize_blockwise_fp32")):
                bnb.functional.lib.cdequantize_blockwise_fp32(None)  # As unsloth calls it.
            with pytest.raises(RuntimeError, match="A must be float16"):
                bnb.functional.int8_vectorwise_quant(weight.data)
        assert launched == [] and weight.eq(1).all()

    python(OLDEST).call(check)


def test_a_gpu_with_kernels_runs_none_of_our_code_in_a_call():
    def check():
        start("gfx1100")
        kernels_for(rows=64)
        files = set()
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        kernels_for(rows=64)
        sys.setprofile(None)
        return [name for name in files if "bnb_torch_fallback/" in name or name.endswith("bitsandbytes/_library.py")]

    assert python().call(check) == []


def test_without_zstandard_a_healthy_job_is_stocks_and_silent(capfd):
    def check():
        sys.modules["zstandard"] = None
        _, said = start("gfx1100")
        return bool(kernels_for(rows=64)), said()

    assert python().call(check) == (True, [])
    assert "hf_rocm_patches" not in "".join(capfd.readouterr())


def gpu_operator(name):
    """Unlike `on_the_gpu_backend`, this leaves autocast and autograd's count of changes on."""
    import torch

    operator = getattr(torch.ops.bitsandbytes, name).default
    return lambda *args: operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args)


@pytest.mark.parametrize("release", [OLDEST, INSTALLED])
def test_the_8_bit_product_is_exact_under_autocast(release):
    def check():
        import torch

        _, said = start("gfx906")
        left, right = torch.randint(-127, 128, (2, 8, 1024), dtype=torch.int8)
        for dtype in (torch.float16, torch.bfloat16):
            with torch.autocast("cpu", dtype):
                assert gpu_operator("int8_linear_matmul")(left, right).equal(left.int() @ right.int().T)
        assert said() == ["WARNING"]

    python(release).call(check)


@pytest.mark.parametrize("release", [OLDEST, INSTALLED])
def test_quantizing_to_8_bits_goes_by_the_last_dimension_and_spares_what_autograd_has_saved(release):
    def check():
        import torch

        start("gfx906")
        quantize, values = gpu_operator("int8_vectorwise_quant"), torch.randn(2, 16, 16).half()
        quantized, scales, _ = quantize(values)
        assert relative_error(quantized * scales.view(2, 16, 1) / 127, values) < 0.02
        weight, inputs = (
            torch.ones(16, dtype=torch.float16, requires_grad=True),
            values[0].index_fill(1, torch.tensor(3), 9),
        )
        loss = (inputs * weight).sum()
        assert 3 in quantize(inputs, 6.0)[2]
        loss.backward()

    python(release).call(check)


def test_dequantizing_an_8_bit_product_keeps_its_shape_as_the_kernel_does():
    def check():
        import torch

        start("gfx906")
        sums = torch.full((2, 3, 8), 127 * 127, dtype=torch.int32)
        assert gpu_operator("int8_mm_dequant")(sums, torch.ones(6), torch.ones(8)).equal(torch.ones(2, 3, 8).half())

    python().call(check)
