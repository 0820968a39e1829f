"""conv3d-patch-embedding and conv3d-lora. For real numbers, the CPU stands in for the GPU."""

import copy
import functools
import importlib
import pickle
import random
import re
import warnings
from pathlib import Path
from unittest import mock

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches._patch_embedding_reproduction import PATCH_VALUES, convolutions, tiny_qwen2_vl
from hf_rocm_patches.testing import run_ranks
from hf_rocm_patches.testing.gpu_tensors import pretend_gpu_tensors
from tests.support.gpu_identities import TORCH, listen
from tests.support.interpreters import interpreter, run_python
from tests.support.moe import compiled


@pytest.fixture
def python():
    rocm = "hf_rocm_patches.testing.simulation:fake_rocm_build"
    return interpreter("dill", preload=(*TORCH, rocm, "transformers.models.qwen2_vl.modeling_qwen2_vl", "peft"))


def take_the_cpu_for_a_gpu():
    importlib.import_module("hf_rocm_patches.patches._patch_embedding")._is_on_gpu = lambda _: True


def in_a_model(layer):
    """As the only layer of a model that transformers has never heard of."""
    from transformers import PretrainedConfig, PreTrainedModel

    model = PreTrainedModel(PretrainedConfig())
    model.layer = layer
    model.post_init()
    return layer


def patched_and_stock(build):
    take_the_cpu_for_a_gpu()
    patched = build()
    hf_rocm_patches.revert()
    return patched, build()


def image_step(model):
    """The features of one image, and the gradients."""
    import torch

    pixels = torch.randn(16, PATCH_VALUES, generator=torch.Generator().manual_seed(1))
    features = model.visual(pixels, grid_thw=torch.tensor([[1, 4, 4]])).pooler_output
    (features.square().sum() * 1e4).backward()
    return features, {name: value.grad for name, value in model.named_parameters() if value.grad is not None}


def assert_same_step_without_convolution(patched, stock):
    import torch

    with convolutions() as ours:
        found = image_step(patched)
    with convolutions() as theirs:
        expected = image_step(stock)
    assert theirs and not ours
    assert any("patch_embed" in name and gradient.any() for name, gradient in found[1].items())
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_vision_model_keeps_its_looks_outputs_and_gradients(python):
    def check():
        import torch

        said = listen("conv3d-patch-embedding")
        patched, stock = patched_and_stock(tiny_qwen2_vl)
        assert type(patched.visual.patch_embed.proj) is torch.nn.Conv3d and repr(patched) == repr(stock)
        torch.testing.assert_close(patched.state_dict(), stock.state_dict(), rtol=0, atol=0)
        assert_same_step_without_convolution(patched, stock)
        return said()

    assert python.call(check) == ["INFO"]


def test_only_tensors_on_the_gpu_are_concerned(python):
    def check():
        import torch

        layer = in_a_model(torch.nn.Conv3d(3, 4, 2, 2))
        found = {}
        for device in ("cpu", "meta", "cuda"):
            with pretend_gpu_tensors(), convolutions() as found[device], torch.no_grad():
                weights = {name: torch.empty(value.shape, device=device) for name, value in layer.named_parameters()}
                torch.func.functional_call(layer, weights, torch.empty(2, 3, 5, 4, 4, device=device))
        return {device: bool(seen) for device, seen in found.items()}

    assert python.call(check) == {"cpu": True, "meta": True, "cuda": False}


def test_random_shapes_give_the_convolutions_values_and_layout(python):
    def check():
        import torch

        take_the_cpu_for_a_gpu()
        choose = random.Random(0)
        for _ in range(60):
            kernel = [choose.randint(1, 3), choose.randint(2, 4), choose.randint(1, 4)]
            options = {"bias": choose.random() < 0.5, "padding": choose.choice([0, "valid"]), "dtype": torch.float64}
            layer = in_a_model(torch.nn.Conv3d(choose.randint(1, 3), 5, kernel, kernel, **options))
            batch = choose.choice([(), (0,), (1,), (3,)])
            sizes = [choose.choice([step, choose.randint(step, 3 * step + 1)]) for step in kernel]
            pixels = torch.randn(*batch, sizes[0], layer.in_channels, *sizes[1:], dtype=torch.float64)
            pixels = pixels.transpose(-4, -3).requires_grad_()
            with convolutions() as seen:
                output = layer(pixels)
            expected = torch.nn.functional.conv3d(pixels, layer.weight, layer.bias, kernel)
            inputs, gradient = [pixels, *layer.parameters()], torch.randn_like(expected)
            assert not seen and output.is_contiguous() and output._base is None
            results = [(it, torch.autograd.grad(it, inputs, gradient)) for it in (output, expected)]
            torch.testing.assert_close(*results)

    python.call(check)


def test_any_other_convolution_is_left_alone(python):
    def check():
        import torch
        from torch.nn import Conv2d, Conv3d, ConvTranspose3d

        take_the_cpu_for_a_gpu()
        others = [Conv3d(2, 2, 2, 1), Conv3d(2, 2, 2, (2, 2, 3)), Conv3d(2, 2, 1), Conv3d(2, 2, 2, 2, padding=1)]
        others += [Conv3d(2, 2, 2, 2, dilation=2), Conv3d(2, 2, 2, 2, groups=2)]
        others += [Conv2d(2, 2, 2, 2), ConvTranspose3d(2, 2, 2, 2)]
        for layer in [*map(in_a_model, others), Conv3d(2, 2, 2, 2)]:  # The last is in no model.
            assert "_conv_forward" not in vars(layer), layer
        overlapping = in_a_model(Conv3d(2, 2, 2, 2))
        overlapping.stride = (1, 1, 1)  # As people do afterwards, for denser features.
        assert overlapping(torch.ones(1, 2, 4, 4, 4)).shape == (1, 2, 3, 3, 3)

    python.call(check)


@pytest.mark.parametrize("place", ["a subclass", "torch's class", "torch's function"])
def test_a_convolution_that_the_program_has_replaced_still_runs(python, place):
    def check():
        import torch

        take_the_cpu_for_a_gpu()
        said, subclass = listen("conv3d-patch-embedding"), type("Own", (torch.nn.Conv3d,), {})
        layer = in_a_model(subclass(2, 2, 2, 2))
        owner = {"a subclass": subclass, "torch's class": torch.nn.Conv3d}.get(place, torch.nn.functional)
        name = "conv3d" if owner is torch.nn.functional else "_conv_forward"
        setattr(owner, name, functools.wraps(getattr(owner, name))(lambda *_: "the program's"))
        return layer(torch.ones(1, 2, 2, 2, 2)), said()

    assert python.call(check) == ("the program's", [])


def test_a_wrong_call_gets_torchs_own_error(python):
    def check():
        import torch

        def error_of(layer, pixels):
            with pytest.raises((RuntimeError, TypeError)) as raised:
                layer(input=pixels)
            return repr(raised.value)

        patched, stock = patched_and_stock(lambda: in_a_model(torch.nn.Conv3d(3, 4, 2, 2)))
        right = torch.ones(1, 3, 2, 2, 2)
        wrong = [torch.ones(1, 4, 2, 2, 2), torch.ones(1, 3, 1, 2, 2), torch.ones(3, 2, 2), right[None], None]
        for pixels in (*wrong, right.bfloat16(), right.long()):
            assert error_of(patched, pixels) == error_of(stock, pixels)

    python.call(check)


def test_a_mocked_model_is_only_handed_on(python):
    def check():
        from transformers import PreTrainedModel

        model = mock.Mock()
        PreTrainedModel.init_weights(model)
        return [call[0] for call in model.mock_calls]

    assert python.call(check) == ["initialize_weights", "tie_weights"]


def test_autocast_and_hooks(python):
    def check():
        import torch

        take_the_cpu_for_a_gpu()
        layer, pixels = in_a_model(torch.nn.Conv3d(3, 4, 2, 2)), torch.randn(5, 3, 2, 2, 2).bfloat16().requires_grad_()
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
        layer.register_forward_hook(lambda _, inputs, output: output + 1)
        layer.register_full_backward_hook(backward_hook := mock.Mock(return_value=None))
        torch.set_autocast_enabled("cuda", True)
        with torch.autocast("cpu", torch.bfloat16):
            expected = torch.nn.functional.conv3d(pixels * 2, layer.weight, layer.bias, 2) + 1
            with convolutions() as seen:
                output = layer(pixels)
        output.sum().backward()
        torch.testing.assert_close(output, expected)
        assert not seen and backward_hook.call_args.args[2][0].shape == (5, 4, 1, 1, 1)

    python.call(check)


def test_a_copy_keeps_the_product_and_has_its_own_weights(python):
    def check():
        import torch

        original, stock = patched_and_stock(tiny_qwen2_vl)
        copied = copy.deepcopy(original)
        torch.nn.init.zeros_(original.visual.patch_embed.proj.weight)
        original.visual.patch_embed.proj.stride = (1, 1, 1)
        assert_same_step_without_convolution(copied, stock)

    python.call(check)


def video_model(name):
    import transformers

    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    predictor = {f"pred_{key}": value for key, value in sizes.items()} if name == "VJEPA2" else {}
    return getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**sizes, **predictor))


def test_a_model_that_is_saved_whole_loads_without_us(python, tmp_path):
    def save():
        import cloudpickle
        import dill
        import torch

        model = video_model("VideoMAE")
        assert "_conv_forward" in vars(model.embeddings.patch_embeddings.projection)
        for pickler in (pickle, cloudpickle, dill):
            assert b"hf_rocm_patches" not in pickler.dumps(model), pickler
            torch.save(model.embeddings.patch_embeddings.projection, tmp_path / f"{pickler.__name__}.pt", pickler)

    python.call(save)
    code = """
        import sys, torch
        sys.modules["hf_rocm_patches"] = None
        for name in ("pickle", "cloudpickle", "dill"):
            layer = torch.load(f"{name}.pt", weights_only=False)
            assert layer(torch.ones(1, 3, 2, 16, 16)).shape == (1, 24, 1, 1, 1)
    """
    run_python(code, "dill", cwd=tmp_path, HF_ROCM_PATCHES=0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_stocks_and_takes_any_height_and_width(python, strict):
    def check():
        import torch

        def exported():
            torch.manual_seed(0)
            embedding = video_model("VJEPA2").encoder.embeddings.patch_embeddings
            sizes = ({3: torch.export.Dim.AUTO, 4: torch.export.Dim.AUTO},)
            return torch.export.export(embedding, (torch.ones(1, 3, 4, 64, 96),), dynamic_shapes=sizes, strict=strict)

        patched, stock = patched_and_stock(exported)
        clip = torch.randn(1, 3, 4, 360, 640)
        assert torch.equal(patched.module()(clip), stock.module()(clip)) and "conv3d" in patched.graph_module.code

    python.call(check)


def test_one_compiled_graph_takes_any_height_and_width(python):
    def check():
        import torch

        take_the_cpu_for_a_gpu()
        layer, operators = in_a_model(torch.nn.Conv3d(3, 4, (2, 16, 16), (2, 16, 16))), set()
        compiled_layer, clip = compiled(layer, operators), torch.randn(2, 3, 4, 64, 96)
        torch._dynamo.mark_dynamic(clip, [3, 4], min=32, max=1024)
        compiled_layer(clip)
        with torch.compiler.set_stance("fail_on_recompile"):
            clip = torch.randn(2, 3, 4, 72, 100)
            torch.testing.assert_close(
                compiled_layer(clip), torch.nn.Conv3d._conv_forward(layer, clip, *layer.parameters())
            )
        assert not any("conv" in name for name in operators)

    python.call(check)


@pytest.mark.parametrize("use_dora", [False, True], ids=["LoRA", "DoRA"])
def test_lora_on_that_layer_trains_and_merges(python, use_dora):
    def check():
        from peft import LoraConfig, get_peft_model

        def build():
            config = LoraConfig(target_modules=["patch_embed.proj"], init_lora_weights=False, use_dora=use_dora)
            model = get_peft_model(tiny_qwen2_vl(), config)
            model.add_adapter("second", config)
            model.set_adapter("second")
            return model

        patched, stock = patched_and_stock(build)
        assert_same_step_without_convolution(patched, stock)
        assert_same_step_without_convolution(*(it.merge_and_unload().requires_grad_() for it in (patched, stock)))

    python.call(check)


def test_lora_on_any_other_convolution_is_left_alone(python):
    def check():
        import torch
        from peft import LoraConfig, inject_adapter_in_model

        model = torch.nn.Sequential(torch.nn.Conv3d(3, 4, 2, 2), torch.nn.Conv2d(3, 4, 2, 2))
        inject_adapter_in_model(LoraConfig(target_modules=["0", "1"]), model)
        return [name for name, layer in model.named_modules() if "_conv_forward" in vars(layer)]

    assert python.call(check) == []


def test_weights_that_are_offloaded_to_disk(python):
    def check():
        import torch
        from accelerate import disk_offload

        patched, stock = (model.visual.patch_embed for model in patched_and_stock(tiny_qwen2_vl))
        disk_offload(patched, "offloaded", execution_device=torch.device("cpu"))
        pixels = torch.randn(4, PATCH_VALUES)
        with convolutions() as seen:
            output = patched(pixels)
        assert not seen and patched.proj.weight.is_meta
        torch.testing.assert_close(output, stock(pixels))

    python.call(check)


def test_fsdp2_on_two_ranks(python):
    def on_rank(_):
        import torch
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        patched, stock = (model.visual.patch_embed for model in patched_and_stock(tiny_qwen2_vl))
        for module in (patched.proj, patched):
            fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
        pixels = torch.randn(4, PATCH_VALUES)
        with convolutions() as seen:
            patched(pixels).square().sum().backward()
        stock(pixels).square().sum().backward()
        assert not seen
        torch.testing.assert_close(patched.proj.weight.grad.full_tensor(), stock.proj.weight.grad, rtol=1e-4, atol=1e-4)

    python.call(run_ranks, on_rank, 2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_gets_one_graph_with_the_product(python, dynamic):
    def check():
        import torch

        graphs = []
        patched, stock = (model.visual.patch_embed for model in patched_and_stock(tiny_qwen2_vl))
        compiled = torch.compile(
            patched, fullgraph=True, dynamic=dynamic, backend=lambda it, _: graphs.append(it) or it
        )
        for count in (4, 9 if dynamic else 4):
            pixels = torch.randn(count, PATCH_VALUES)
            torch.testing.assert_close(compiled(pixels), stock(pixels))
        [graph] = graphs
        assert "linear" in graph.code and "conv3d" not in graph.code

    python.call(check)


@pytest.mark.parametrize("method", ["script", "trace"])
def test_torchscript_records_the_convolution(python, method):
    def check():
        import torch

        take_the_cpu_for_a_gpu()
        layer = in_a_model(torch.nn.Conv3d(3, 4, 2, 2))
        with warnings.catch_warnings():
            warnings.simplefilter("error", torch.jit.TracerWarning)
            saved = torch.jit.script(layer) if method == "script" else torch.jit.trace(layer, torch.ones(1, 3, 2, 4, 4))
        other_size = torch.randn(2, 3, 5, 7, 6)
        torch.testing.assert_close(saved(other_size), layer(other_size))
        assert "conv" in str(saved.inlined_graph) and "aten::linear" not in str(saved.inlined_graph)

    python.call(check)


def test_transformers_own_fusion(python):
    def check():
        import torch

        saved = tiny_qwen2_vl()
        saved.save_pretrained("model")
        take_the_cpu_for_a_gpu()
        fused = type(saved).from_pretrained("model", fusion_config={"patch_embeddings": True}).visual.patch_embed
        pixels = torch.randn(4, PATCH_VALUES)
        assert isinstance(fused.linear_proj, torch.nn.Linear) and not hasattr(fused, "proj")
        torch.testing.assert_close(fused(pixels), saved.visual.patch_embed(pixels))

    python.call(check)


@pytest.mark.slow
def test_every_patch_embedding_in_transformers(python):
    def check():
        import torch
        import transformers

        from hf_rocm_patches.patches._patch_embedding import uses_matrix_product

        found = {}
        for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
            if "nn.Conv3d(" in (source := path.read_text()):
                module = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
                pattern = r"^class (\w+(?:Vision\w*Model|VisionEncoder|VQVAE)|(?:Vivit|VideoMAE|VJEPA2)Model)\("
                for name in re.findall(pattern, source, re.MULTILINE)[:1]:
                    with torch.device("meta"):
                        model = getattr(module, name)(getattr(module, name).config_class())
                    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv3d)]
                    found[path.parent.name] = {uses_matrix_product(layer) for layer in layers}
                assert path.parent.name in found, f"name the vision model of {path.name}"
        return found

    found = python.call(check)
    assert found.pop("emu3") == {False}  # Its convolutions overlap, or are 1x1x1.
    assert len(found) > 15 and {name: it for name, it in found.items() if it != {True}} == {}
