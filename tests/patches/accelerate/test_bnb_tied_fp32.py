import copy
import gc
import importlib
import io
import itertools
import os
import weakref

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate.bnb_tied_fp32.reproduction import quantize
from hf_rocm_patches.testing import relative_error
from hf_rocm_patches.testing.gpu_tensors import pretend_gpu_tensors
from tests.support.interpreters import ACCELERATE_RELEASES, interpreter
from tests.support.quantized_models import assert_kept, build, config_for, emptied, logits_of, quantized

SOURCES = ("loaded", "checkpoint")
DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
OTHER_RELEASES = [pytest.param(f"accelerate=={number}", marks=pytest.mark.slow) for number in ("1.6.0", "1.14.0")]
on_the_newest = pytest.mark.parametrize("python", ACCELERATE_RELEASES[-1:], indirect=True)


@pytest.fixture(scope="module", params=[*ACCELERATE_RELEASES, *OTHER_RELEASES])
def python(request):
    return interpreter(request.param, preload=("tests.support.quantized_models:preload",))


def check_family(family, widths=(8, 4)):
    import torch

    keep = ["lm_head", "wo"] if family == "t5" else ["lm_head"]  # T5 cannot run with a 4-bit `wo`.
    for bits, (dtype, torch_name), source in itertools.product(widths, DTYPES.items(), SOURCES):
        print(bits, dtype, source)
        reference = build(family)
        if source == "loaded":
            # A model in the compute dtype, whose tied weight would not survive rounding to it.
            exact = reference.lm_head.weight.data if hasattr(reference.lm_head, "weight") else None
            reference.to(getattr(torch, torch_name))
            if exact is not None:
                reference.lm_head.weight.data = exact
        config = config_for(bits, dtype, keep)
        model = quantized(reference, config, source)
        assert_kept(model, reference)
        assert config.keep_in_fp32_modules == keep
        if source == "checkpoint":  # A tighter bound, with the quantization error on both sides.
            plain = quantized(reference, config_for(bits, dtype, keep[1:]))
            assert relative_error(logits_of(model), logits_of(plain)) < 0.02
        assert family == "gpt2" or any(not parameter.is_floating_point() for parameter in model.parameters())


@pytest.mark.parametrize("family", ["bloom", "opt"])
def test_the_tied_head_is_exact_and_the_model_runs(python, family):
    python.call(check_family, family)


@on_the_newest
def test_a_head_with_layers_and_a_tied_bias_of_its_own(python):
    python.call(check_family, "roberta", widths=(8,))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gemma", "gpt2", "roberta", "t5"])
def test_other_families(python, family):
    python.call(check_family, family)


def hidden_states_of(model):
    """None where the model does not run. They must suit the head's weight, as for a chunked loss."""
    import torch

    tokens = torch.arange(3, 11, device=model.device)[None]
    with torch.no_grad():
        try:
            model(tokens)
        except RuntimeError:
            return None
        hidden = model.base_model(tokens, output_hidden_states=True)
        for last in (hidden[0], hidden.hidden_states[-1], model.base_model(tokens, return_dict=False)[0]):
            torch.nn.functional.linear(last, model.lm_head.weight)
    return hidden


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_where_stock_runs_the_hidden_states_are_its_own_and_suit_the_head(python, family):
    def outcomes():
        import torch

        keeps = (["lm_head"], ["embed_tokens", "word_embeddings"])
        for (dtype, torch_name), source, keep in itertools.product(DTYPES.items(), SOURCES, keeps):
            model = quantized(build(family).to(getattr(torch, torch_name)), config_for(4, dtype, keep), source)
            yield (dtype, source, keep), hidden_states_of(model)

    def check():
        import torch

        patched = list(outcomes())
        hf_rocm_patches.revert("bnb-tied-fp32")
        compared = 0
        for (case, ours), (_, stock) in zip(patched, outcomes(), strict=True):
            assert ours is not None, case
            if stock is not None:
                assert torch.equal(ours[0].float(), stock[0].float()), case
                assert ours.hidden_states[1].dtype == stock.hidden_states[1].dtype, case
                compared += 1
        return compared

    assert python.call(check) >= (8 if family == "llama" else 3)


@on_the_newest
def test_under_a_gpus_autocast_an_embedding_that_stock_widens_stays_wide(python):
    def check():
        import torch

        embedding = quantized(build("bloom").half(), config_for(), "loaded").get_input_embeddings()
        [hook] = embedding._forward_hooks.values()
        with pretend_gpu_tensors():
            output = torch.empty(1, device="cuda")
            plain = hook(embedding, (), output).dtype
            torch.set_autocast_enabled("cuda", True)
            assert (plain, hook(embedding, (), output).dtype) == (torch.float16, torch.float32)

    python.call(check)


@pytest.mark.parametrize("pickler", ["cloudpickle", "dill"])
def test_pickles_by_value_do_not_name_this_package(pickler):
    def check():
        module, reference = importlib.import_module(pickler), build("bloom").half()
        saved = module.dumps(quantized(reference, config_for(), "loaded"))
        assert b"hf_rocm_patches" not in saved
        assert_kept(module.loads(saved), reference)

    interpreter("dill", preload=("tests.support.quantized_models:preload",)).call(check)


@on_the_newest
@pytest.mark.parametrize("family", ["llama", "opt"])
@pytest.mark.parametrize("pickled", [False, True])
def test_a_chunked_loss_runs_where_stock_leaves_the_head_in_half_precision(python, family, pickled):
    def check():
        import cloudpickle
        import torch

        model = quantized(build(family).bfloat16(), config_for(4, "bf16"))
        if pickled:
            model = cloudpickle.loads(cloudpickle.dumps(model))
        tokens, body = torch.arange(3, 11, device=model.device)[None], model.get_decoder()
        output = model(tokens, output_hidden_states=True)
        as_tuple = body(tokens, output_hidden_states=True, return_dict=False)
        assert body(tokens).hidden_states is None
        states = [output.hidden_states[-1], body(tokens).last_hidden_state, model.base_model(tokens)[0], as_tuple[0]]
        for state in states if pickled else [*states, as_tuple[-1][-1]]:
            assert torch.equal(torch.nn.functional.linear(state, model.lm_head.weight), output.logits)

    python.call(check)


@on_the_newest
def test_a_chunked_loss_runs_on_a_model_that_is_its_own_body(python):
    def check():
        import torch

        model = quantized(build("t5").bfloat16(), config_for(8, "bf16", skip_modules=["wo"]))
        tokens = torch.arange(3, 11, device=model.device)[None]
        state = model(tokens, decoder_input_ids=tokens, output_hidden_states=True).decoder_hidden_states[-1]
        assert torch.nn.functional.linear(state, model.lm_head.weight).shape == (1, 8, 128)

    python.call(check)


@pytest.mark.parametrize("own_layer", [False, True])
def test_inside_a_module_of_the_users_the_last_hidden_state_suits_what_follows(python, own_layer):
    def check():
        import torch

        layers = {"lm": build("llama"), **({"value": torch.nn.Linear(64, 1)} if own_layer else {})}
        model = quantized(
            torch.nn.ModuleDict(layers).bfloat16(), config_for(4, "bf16", skip_modules=["value"]), "loaded"
        )
        state = model.lm.model(torch.arange(3, 11, device=model.lm.device)[None])[0]
        return state.dtype == (model.value if own_layer else model.lm.lm_head).weight.dtype

    def on_stock():
        hf_rocm_patches.revert("bnb-tied-fp32")
        return check()

    assert python.call(check) == python.call(on_stock)


@on_the_newest
@pytest.mark.parametrize("family", ["bloom", "opt", "roberta"])
def test_embeddings_may_be_passed_in_the_models_dtype(python, family):
    def check():
        import cloudpickle
        import torch

        model = quantized(build(family).bfloat16(), config_for(4, "bf16"))
        tokens = torch.arange(3, 11, device=model.device)[None]
        for it in (model, cloudpickle.loads(cloudpickle.dumps(model))):
            embeddings = it.get_input_embeddings()(tokens)
            assert torch.equal(it(inputs_embeds=embeddings.to(it.dtype)).logits, it(inputs_embeds=embeddings).logits)
            assert torch.equal(it(tokens).logits, model(tokens).logits)

    python.call(check)


@on_the_newest
def test_a_deleted_model_is_freed_at_once(python):
    def check():
        model = quantized(build("bloom"), config_for())
        models = [model, copy.deepcopy(model)]
        gc.collect()
        gc.disable()
        weights = [weakref.ref(it.lm_head.weight) for it in models]
        del model, models
        assert [weight() for weight in weights] == [None, None]

    python.call(check)


def test_a_model_loaded_in_fp32(python):
    def check():
        reference = build("bloom")
        assert_kept(quantized(reference, config_for(), "loaded"), reference)

    python.call(check)


def test_the_embeddings_name_keeps_a_head_that_would_be_quantized(python):
    def check():
        reference = build("bloom")
        for source in SOURCES:
            skipped = ["dense_h_to_4h"]
            config = config_for(4, "bf16", keep=["word_embeddings"], skip_modules=skipped)
            assert_kept(quantized(reference, config, source), reference)
            assert (config.keep_in_fp32_modules, skipped) == (["word_embeddings"], ["dense_h_to_4h"])

    python.call(check)


@on_the_newest
@pytest.mark.parametrize("norms", [["layernorm", "ln_f"], ["input_layernorm"]])
def test_kept_norms_beside_the_head(python, norms):
    def check():
        import torch

        reference = build("bloom")
        model = quantized(reference, config_for(keep=["lm_head", *norms]), "loaded")
        assert model.transformer.h[0].input_layernorm.weight.dtype == torch.float32
        assert_kept(model, reference)

    python.call(check)


def test_without_a_tied_weight_in_the_list_nothing_changes(python):
    def outcomes():
        cases = [
            (build("bloom").half(), config_for(keep=None), "loaded"),
            (build("t5").half(), config_for(4, keep=["wo"]), "loaded"),
            (build("bloom", tie_word_embeddings=False), config_for(dtype="bf16"), "checkpoint"),
            # Part of "word_embeddings", which accelerate matches only in a loaded model.
            (build("bloom"), config_for(keep=["wo"]), "checkpoint"),
        ]
        for reference, config, source in cases:
            model = quantized(reference, config, source)
            assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
            yield {"logits": logits_of(model), **model.state_dict()}, sorted(config.skip_modules)

    def check():
        import torch

        patched = list(outcomes())
        hf_rocm_patches.revert("bnb-tied-fp32")
        for (tensors, skipped), (stock_tensors, stock_skipped) in zip(patched, outcomes(), strict=True):
            torch.testing.assert_close(tensors, stock_tensors, rtol=0, atol=0)
            assert skipped == stock_skipped

    python.call(check)


def test_the_model_copies_and_saves(python):
    def check():
        import torch
        from safetensors.torch import load_file

        reference = build("bloom").half()
        for bits in (8, 4):
            model = quantized(reference, config_for(bits), "loaded")
            buffer = io.BytesIO()
            torch.save(model, buffer)
            assert b"hf_rocm_patches" not in buffer.getvalue()
            buffer.seek(0)
            duplicates = [copy.deepcopy(model), torch.load(buffer, weights_only=False)]
            model.save_pretrained(f"patched-{bits}")
            expected = logits_of(model)
            model.transformer.word_embeddings_layernorm.double()  # A copy must not follow the original's dtype.
            for duplicate in duplicates:
                assert_kept(duplicate, reference)
                assert torch.equal(logits_of(duplicate), expected)

        hf_rocm_patches.revert("bnb-tied-fp32")
        for bits in (8, 4):
            quantized(reference, config_for(bits), "loaded").save_pretrained("stock")
            saved = load_file(f"patched-{bits}/model.safetensors")
            assert saved.keys() == load_file("stock/model.safetensors").keys()
            assert torch.equal(saved["transformer.word_embeddings.weight"], reference.lm_head.weight.float())

    python.call(check)


@pytest.mark.parametrize("layout", ["sharded", "both names"])
@on_the_newest
def test_other_checkpoint_layouts(python, layout):
    def check():
        import torch

        reference = build("opt")
        if layout == "sharded":
            reference.save_pretrained("weights", max_shard_size="40KB")
            assert len(os.listdir("weights")) > 4
        else:
            torch.save(reference.state_dict(), "weights")
        assert_kept(quantize(emptied(reference), config_for(4, "bf16"), weights_location="weights"), reference)

    python.call(check)


@on_the_newest
def test_layers_tied_in_the_middle_of_a_plain_module(python):
    def check():
        import torch
        from torch import nn

        torch.manual_seed(0)
        reference = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 64), nn.Linear(64, 64))
        reference[2].weight = reference[0].weight
        model = quantized(reference, config_for(keep=["2"], skip_modules=[]), "loaded")
        assert model[0].weight is model[2].weight
        assert torch.equal(model[0].weight.cpu(), reference[0].weight)
        assert (model[0].bias.dtype, model[3].weight.dtype) == (torch.float32, torch.int8)
        inputs = torch.randn(4, 64)
        assert relative_error(model(inputs.half().to(model[0].weight.device)), reference(inputs)) < 0.05

    python.call(check)


@on_the_newest
def test_what_people_do_next(python):
    def check():
        import torch
        from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training

        reference = build("bloom")
        model = quantized(reference, config_for())
        tokens = torch.arange(3, 11, device=model.device)[None]
        generated = model.generate(tokens, max_new_tokens=3)
        assert generated.tolist() == reference.generate(tokens.cpu(), max_new_tokens=3).tolist()

        before = logits_of(model)
        compiled_head = torch.compile(model.lm_head, backend="eager", fullgraph=True)
        assert compiled_head(torch.ones(1, 64, dtype=torch.float16, device=model.device)).dtype == torch.float32
        model = copy.deepcopy(model)
        model.resize_token_embeddings(136, mean_resizing=False)
        torch.testing.assert_close(logits_of(model)[..., :128], before)

        # This widens every half-precision parameter, so the embedding must stop narrowing its output.
        model = prepare_model_for_kbit_training(model)
        assert model.get_input_embeddings()(tokens).dtype == torch.float32
        model = get_peft_model(model, LoraConfig(target_modules=["query_key_value"])).train()
        model(tokens, labels=tokens).loss.backward()
        assert any(parameter.grad.any() for parameter in model.parameters() if parameter.requires_grad)

    python.call(check)


@on_the_newest
def test_a_failed_load_leaves_accelerate_as_it_was(python):
    def check():
        from accelerate.utils import bnb, modeling

        before = modeling.set_module_tensor_to_device
        with pytest.raises(ValueError, match="nowhere"):
            quantize(emptied(build("bloom")), config_for(), weights_location="nowhere")
        assert modeling.set_module_tensor_to_device is bnb.set_module_tensor_to_device is before

    python.call(check)


@pytest.mark.slow
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("where", ["auto", "cpu", "disk"])
def test_device_maps_on_a_gpu(python, bits, where):
    def check():
        import torch

        if not torch.cuda.is_available():
            return False
        reference = build("bloom")
        torch.save(reference.state_dict(), "weights")
        device_map = "auto"
        if where != "auto":
            on_gpu = ["transformer.word_embeddings_layernorm", "transformer.h", "transformer.ln_f"]
            device_map = dict.fromkeys(on_gpu, 0) | dict.fromkeys(["transformer.word_embeddings", "lm_head"], where)
        options = {"weights_location": "weights", "device_map": device_map, "offload_folder": "offloaded"}
        model = quantize(emptied(reference), config_for(bits, "bf16"), **options)
        assert model.lm_head.weight.dtype == torch.float32
        assert relative_error(logits_of(model), logits_of(reference)) < 0.05
        return True

    if not python.call(check):
        pytest.skip("offloading needs a GPU")
