import pytest

import hf_rocm_patches
from hf_rocm_patches.testing import run_ranks, tiny_llama
from tests.support.interpreters import interpreter


@pytest.fixture(scope="module", params=["5.6.2", pytest.param("5.4.0", marks=pytest.mark.slow)])
def python(request):
    return interpreter(f"transformers=={request.param}", preload=("transformers.models.llama.modeling_llama",))


def shard(name, plan):
    """On the first of two ranks, through the name that the loader calls: the weight, and the layer that holds it."""
    import torch
    from transformers.modeling_utils import shard_and_distribute_module

    model = torch.nn.ModuleDict({"head": torch.nn.Linear(2, 4)})
    model.tp_plan = plan
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    weight = torch.arange(8.0).view(4, 2)
    return shard_and_distribute_module(
        model, weight, model.head.weight, name, torch.float64, False, 0, mesh
    ), model.head


@pytest.mark.parametrize("plan", [None, {"other": "colwise"}])
def test_returns_the_installed_parameter(python, plan):
    def on_rank(_):
        weight, layer = shard("head.weight", plan)
        assert weight is layer.weight
        return weight.flatten().tolist(), str(weight.dtype), weight.requires_grad

    assert python.call(run_ranks, on_rank, 2) == [(list(range(8)), "torch.float64", True)] * 2


def test_lets_other_errors_through(python):
    def on_rank(_):
        from transformers.integrations.tensor_parallel import ALL_PARALLEL_STYLES, ColwiseParallel

        class Broken(ColwiseParallel):
            def shard_tensor(self, *_, **__):
                raise UnboundLocalError("cannot access local variable 'tp_layer' in a style")

        ALL_PARALLEL_STYLES.register("broken", Broken())
        with pytest.raises(UnboundLocalError, match="in a style"):
            shard("head.weight", {"head": "broken"})
        with pytest.raises(AttributeError, match="missing"):
            shard("missing.weight", None)

    python.call(run_ranks, on_rank, 2)


def test_ranks_with_different_seeds_get_the_same_new_head(python):
    def check():
        import torch
        from transformers import LlamaForSequenceClassification

        tiny_llama().model.save_pretrained("model")

        def on_rank(rank):
            torch.manual_seed(rank)
            return LlamaForSequenceClassification.from_pretrained("model", tp_plan="auto").score.weight.tolist()

        return run_ranks(on_rank, 2)

    first, second = python.call(check)
    assert first == second and all(first[0])


def test_a_complete_checkpoint_loads_bit_for_bit_as_without_the_patch(python):
    def check():
        import torch
        from transformers import LlamaConfig, LlamaModel

        sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        LlamaModel(LlamaConfig(num_hidden_layers=1, **sizes)).save_pretrained("model")

        def on_rank(_):
            model = LlamaModel.from_pretrained("model", tp_plan="auto")
            assert model.layers[0].mlp.up_proj.weight.shape == (16, 16)
            return model(torch.arange(8)[None]).last_hidden_state.tolist()

        patched = run_ranks(on_rank, 2)
        hf_rocm_patches.revert("tp-replicated-parameter")
        assert run_ranks(on_rank, 2) == patched

    python.call(check)
