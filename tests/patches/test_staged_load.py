"""staged-load and diffusers-staged-load. On real streams where there is a GPU, else with the CPU in its place."""

import os
import threading

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.transformers._moe.reproduction import tiny_qwen3_moe
from hf_rocm_patches.testing.llama import tiny_llama
from hf_rocm_patches.testing.simulation import fake_rocm_build
from tests.support.interpreters import interpreter

BOTH = ("staged-load", "diffusers-staged-load")
SIZES = {"vocab_size": 301, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}


def python_with(*releases):
    preload = ("torch", "transformers.models.llama.modeling_llama", "accelerate")
    return interpreter(*releases, preload=preload, USE_HUB_KERNELS=0)


@pytest.fixture(params=[(), ("transformers==4.57.6",)], ids=["installed", "4.57"])
def python(request):
    return python_with(*request.param)


def gpu():
    import torch

    return "cuda:0" if torch.cuda.is_available() else "cpu"


def pass_for_rocm():
    import torch

    torch.empty(1, device=gpu())  # An NVIDIA GPU would not start afterwards.
    fake_rocm_build()


def on_rocm(**obstacles):
    """Even small models take the threads' way."""
    from tests.support.fsdp2_streams import Uploads

    pass_for_rocm()
    hf_rocm_patches.apply(*BOTH)
    return Uploads(**obstacles)


def bits(model):
    import torch

    found = {}
    for name, tensor in model.state_dict().items():
        values = None if tensor.is_meta else tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        found[name] = str(tensor.dtype), str(tensor.device), tuple(tensor.shape), tensor.stride(), values
    return found, [(name, type(each).__name__, each.requires_grad) for name, each in model.named_parameters()]


def load(**options):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("model", **{"device_map": {"": gpu()}} | options)


def assert_like_stock(load, describe=bits, **obstacles):
    from tests.support.fsdp2_streams import CHUNK_BYTES

    stock = describe(load())
    uploads = on_rocm(**obstacles)
    assert describe(load()) == stock
    assert uploads.threads and not any(thread.is_alive() for thread in uploads.threads)
    assert uploads.most_pinned <= (4 + 4) * CHUNK_BYTES and set(uploads.released_with) == {0}
    return uploads


def with_odd_values(model):
    """NaNs of both signs, infinities, numbers that overflow or vanish in a narrower dtype, and ties in rounding."""
    import torch

    odd = torch.tensor([torch.nan, -torch.nan, torch.inf, -0.0, 1e38, 1e-40, 1 + 2**-8, 1 + 2**-11])
    model.lm_head.weight.data[1::50, 8:16] = model.model.norm.weight.data[8:16] = odd.to(model.dtype)
    return model


@pytest.mark.parametrize(
    ("saved", "loaded"),
    [("bfloat16", "auto"), ("float32", "bfloat16"), ("bfloat16", "float16"), ("float16", "float32")],
)
def test_casts(python, saved, loaded):
    def check():
        import torch

        model = with_odd_values(tiny_llama(**SIZES).to(getattr(torch, saved)))
        model.save_pretrained("model", max_shard_size="100KB")
        assert_like_stock(lambda: load(dtype=loaded))

    python.call(check)


@pytest.mark.parametrize("kind", ["tied", "experts", "pickled", "one-thread", "unmapped"])
def test_other_models_and_files(kind):
    def check():
        import torch

        model = tiny_qwen3_moe() if kind == "experts" else tiny_llama(**SIZES, tie_word_embeddings=kind == "tied")
        model.save_pretrained("model")
        if kind == "pickled":
            os.remove("model/model.safetensors")
            state = {
                name: tensor.t().contiguous().t() if "mlp" in name else tensor
                for name, tensor in model.state_dict().items()
            }
            torch.save(state, "model/pytorch_model.bin")
        if kind == "one-thread":
            os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
        if kind == "unmapped":
            pass_for_rocm()
            hf_rocm_patches.apply("apu-no-mmap")
            hf_rocm_patches.revert(*BOTH)
        assert_like_stock(load)

    python_with().call(check)


@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize("beforehand", [False, True])
def test_quantization(width, beforehand):
    def check():
        from transformers import BitsAndBytesConfig

        tiny_llama(**SIZES).save_pretrained("model")
        options = {"quantization_config": BitsAndBytesConfig(**{f"load_in_{width}bit": True})}
        if beforehand:
            load(**options).save_pretrained("quantized")
            os.rename("model", "plain"), os.rename("quantized", "model")
        assert_like_stock(lambda: load(**{} if beforehand else options))

    python_with().call(check)


def test_offload(python):
    def check():
        import torch

        tiny_llama(**SIZES).save_pretrained("model")
        places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], gpu())
        places |= {"model.layers.0": "cpu", "model.layers.1": "disk"}

        def describe(model):
            return bits(model), model(torch.arange(9, device=gpu())[None]).logits.tolist()

        assert_like_stock(lambda: load(device_map=places, offload_folder="offloaded"), describe)

    python.call(check)


def test_without_pinned_memory_it_uses_ordinary_buffers():
    def check():
        tiny_llama(**SIZES).save_pretrained("model")
        assert assert_like_stock(load, refuse_pin=0).most_pinned == 0

    python_with().call(check)


def test_loads_on_several_threads_share_the_buffers():
    """As under HF_ENABLE_PARALLEL_LOADING, where each shard is one."""

    def check():
        os.environ["HF_ENABLE_PARALLEL_LOADING"] = "true"
        tiny_llama(**SIZES).save_pretrained("model", max_shard_size="60KB")
        assert_like_stock(load)

    python_with("transformers==4.57.6").call(check)


def test_an_error_in_a_thread_is_raised_and_the_next_load_works(python):
    def check():
        tiny_llama(**SIZES).save_pretrained("model")
        stock = bits(load())
        uploads = on_rocm(fail_copy=20)
        with pytest.raises(OSError, match="the link is down"):
            load()
        for thread in threading.enumerate():
            if thread.name.startswith("ThreadPoolExecutor"):  # transformers does not wait for them.
                thread.join()
        assert not uploads.pinned and not any(thread.is_alive() for thread in uploads.threads)
        assert bits(load()) == stock

    python.call(check)


@pytest.mark.parametrize("why", ["a small model", "a load on the CPU"])
def test_it_starts_nothing_for(why):
    def check():
        from hf_rocm_patches.patches._staging import upload

        tiny_llama(**SIZES).save_pretrained("model")
        smallest, uploads = upload.SMALLEST_LOAD_BYTES, on_rocm()
        if why == "a small model":
            upload.SMALLEST_LOAD_BYTES = smallest
            load()
        else:
            upload.UPLOADS_TO = "cuda"
            load(device_map="cpu")
        assert not uploads.threads and not uploads.released_with

    python_with().call(check)


def test_a_thread_keeps_a_stream_for_each_gpu():
    def check():
        import torch

        from hf_rocm_patches.patches._staging.upload import _Lane

        current = []
        torch.cuda.Stream, torch.cuda.set_stream = lambda device: [device], current.append
        lane, devices = _Lane(), [torch.device("cuda", index) for index in (1, 1, 0, 1)]
        streams = []
        for device in devices:
            streams.append(lane._stream_on(device))
            assert streams[-1] is current[-1] and streams[-1] == [device]
        assert streams[0] is streams[3]

    python_with().call(check)


def test_a_copy_keeps_its_memory_format_and_outlives_the_buffer():
    def check():
        import torch

        from hf_rocm_patches.patches._staging.loading import loading, staged_copies

        sources = [torch.randn(rows, 8, 1, 1).to(memory_format=torch.channels_last) for rows in (9, 9, 999)]
        uploads = on_rocm()
        with torch.inference_mode(), loading(dict(enumerate(sources))), staged_copies("staged-load"):
            copies = [source.to(gpu()) for source in sources]
        assert uploads.threads
        torch.testing.assert_close(copies, sources, rtol=0, atol=0, check_device=False, check_stride=True)

    python_with().call(check)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_diffusers(dtype):
    def check():
        import torch
        from diffusers import UNet2DModel

        blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
        UNet2DModel(**blocks).save_pretrained("model", max_shard_size="200KB")
        options = {"device_map": {"": gpu()}, "torch_dtype": getattr(torch, dtype)}
        assert_like_stock(lambda: UNet2DModel.from_pretrained("model", **options))

    python_with("diffusers==0.44.0").call(check)
