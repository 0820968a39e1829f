import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.axolotl.axolotl_fsdp2_ties.reproducer import losses_of_two_steps, tied_llama
from hf_rocm_patches.testing.ranks import run_ranks
from tests.support.interpreters import interpreter

BOTH = ["lm_head", "embed_tokens"]


@pytest.fixture(scope="module")
def python():
    preload = ("axolotl.monkeypatch.accelerate.fsdp2", "axolotl.integrations.expert_parallel.plugin", "peft")
    return interpreter("axolotl==0.21.0", preload=(*preload, "transformers.models.llama.modeling_llama"))


def with_a_head_of_its_own():
    import torch

    model = tied_llama()
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return model


MODELS = {
    "both saved": lambda: tied_llama(modules_to_save=BOTH),
    "both saved and tied": lambda: tied_llama(modules_to_save=BOTH, ensure_weight_tying=True),
    "the head saved": lambda: tied_llama(modules_to_save=["lm_head"]),
    "the embedding saved": lambda: tied_llama(modules_to_save=["embed_tokens"]),
    "LoRA on the head": lambda: tied_llama(target_modules=["q_proj", "lm_head"]),
    "a head of its own": with_a_head_of_its_own,
}


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_as_without_fsdp2_from_rank_zeros_weights(python, name):
    def on_rank(rank):
        model = MODELS[name]()
        for parameter in model.parameters() if rank else ():
            parameter.data.zero_()
        return losses_of_two_steps(model, sharded=True), losses_of_two_steps(MODELS[name](), sharded=False)

    for found, expected in python.call(run_ranks, on_rank, 2):
        assert found == pytest.approx(expected, rel=1e-4) and found[0] != found[1]
    assert "hf_rocm_patches:" not in python.output


@pytest.mark.parametrize("loads", [True, False])
def test_a_wrap_policy_that_would_put_a_tie_in_two_units(python, loads):
    def on_rank(_):
        options = {"auto_wrap_policy": "size_based_wrap", "min_num_params": 100, "cpu_ram_efficient_loading": loads}
        found = losses_of_two_steps(tied_llama(), sharded=True, **options)
        return found, losses_of_two_steps(tied_llama(), sharded=False)

    for found, expected in python.call(run_ranks, on_rank, 2):
        assert found == pytest.approx(expected, rel=1e-4)


def test_other_ranks_may_hold_the_frozen_weights_on_the_meta_device_as_axolotl_leaves_them(python):
    def on_rank(rank):
        import torch

        model = MODELS["both saved"]()
        for parameter in model.parameters() if rank else ():
            if not parameter.requires_grad:
                torch.utils.swap_tensors(parameter, torch.nn.Parameter(parameter.to("meta"), requires_grad=False))
        return losses_of_two_steps(model, sharded=True), losses_of_two_steps(MODELS["both saved"](), sharded=False)

    for found, expected in python.call(run_ranks, on_rank, 2):
        assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("lora", [{}, {"r": 4}], ids=["whole", "LoRA"])
def test_a_model_that_stock_trains_gets_stocks_losses_and_nothing_of_ours(python, lora):
    def on_rank(_):
        patched = losses_of_two_steps(model := tied_llama(**lora), sharded=True)
        assert "tie_weights" not in vars(model)
        hf_rocm_patches.revert()
        assert patched == losses_of_two_steps(tied_llama(**lora), sharded=True)

    python.call(run_ranks, on_rank, 2)


def test_a_rank_on_the_meta_device_may_lack_rank_zeros_tie(python):
    """transformers leaves it so where the checkpoint has both the head and the embedding."""

    def on_rank(rank):
        import torch

        model = tied_llama(r=4)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()) if rank else ():
            layer.weight = torch.nn.Parameter(layer.weight.to("meta"), requires_grad=False)
        return losses_of_two_steps(model, sharded=True), losses_of_two_steps(tied_llama(r=4), sharded=False)

    for found, expected in python.call(run_ranks, on_rank, 2):
        assert found == pytest.approx(expected, rel=1e-4)
