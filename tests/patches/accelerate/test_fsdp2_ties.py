import pytest

from tests.support.fsdp2 import MIDDLE, NEW, OLD, on_ranks, python_with

BOTH = ("fsdp2-load", "fsdp2-ties")
BY_SIZE = {"auto_wrap_policy": "size_based_wrap", "min_num_params": 300}
MODELS = [
    *("llama", "llama-untied", "gpt2", "bloom", "t5", "bart", "bert", "bert-untied", "deepseek"),
    *("lora", "lora-saved-modules", "lora-on-head", "wrapped-head", "own-head"),
    *("plain", "buffers", "extra-state", "tied-blocks", "shared-module", "4-bit"),
]
SETTINGS = {
    "checkpointing": ("llama", {"activation_checkpointing": True}),
    "compile": ("plain", {"compiled": "whole"}),
    "compile-regions": ("plain", {"compiled": "regions", "activation_checkpointing": True}),
    "bf16": ("own-head", {"mixed_precision": "bf16"}),
    "ignored": ("llama", {"ignored_modules": r"model\.norm"}),
    "offload": ("llama", {"cpu_offload": True}),
    "by-size": ("plain", BY_SIZE),
    "embedding-unit": ("llama", {"transformer_cls_names_to_wrap": ["LlamaDecoderLayer", "Embedding"]}),
    "no-load": ("bert", {"cpu_ram_efficient_loading": False}),
    "no-load-by-size": ("plain", {"cpu_ram_efficient_loading": False, **BY_SIZE}),
}
CASES = {name: (name, {}) for name in MODELS} | SETTINGS


@pytest.fixture(
    scope="module", params=[OLD, *(pytest.param(it, marks=pytest.mark.slow) for it in (MIDDLE, "1.14.0")), NEW]
)
def release(request):
    return request.param


@pytest.fixture
def python(release):
    return python_with(release)


def prepare_and_check(rank, name, options, change=None, elsewhere=None):
    """Other ranks start from other values, and from the model `elsewhere` with `change` applied."""
    from tests.support.fsdp2_checks import accelerator_for, assert_same_model, assert_trains_like, sgd
    from tests.support.fsdp2_models import build

    accelerator = accelerator_for(**options)
    loads = options.get("cpu_ram_efficient_loading", True) and name != "4-bit"
    model = build(elsewhere if rank and elsewhere else name, seed=rank if loads else 0)
    if rank and change:
        change(model)
    model, optimizer = accelerator.prepare(model, sgd(model))
    reference = build(name)
    assert_same_model(model, reference)
    tolerance = 3e-2 if "mixed_precision" in options else 1e-4
    assert_trains_like(model, optimizer, reference, accelerator.device, tolerance)


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize("case", CASES)
def test_prepare_does_not_change_the_model(python, release, case, ranks):
    name, options = CASES[case]
    if release == OLD:  # It has no such option.
        options = {key: value for key, value in options.items() if key != "ignored_modules"}
    on_ranks(python, ranks, prepare_and_check, name, options)


@pytest.mark.parametrize("name", ["plain", "own-head", "lora-on-head"])
def test_needs_no_other_patch(python, name):
    on_ranks(python, 2, prepare_and_check, name, {}, without=["fsdp2-load"])


@pytest.mark.parametrize("without", [[], ["fsdp2-load"]])
def test_rank_zeros_dtype_wins(python, without):
    on_ranks(python, 2, prepare_and_check, "plain", {}, change=lambda model: model.bfloat16(), without=without)


def test_other_ranks_may_be_on_the_meta_device(python):
    """That splits their ties, gives every parameter the address 0, and leaves non-persistent buffers no values."""
    on_ranks(python, 2, prepare_and_check, "llama", {}, change=lambda model: model.to("meta"))


@pytest.mark.parametrize(("on_zero", "elsewhere"), [("own-head", "llama"), ("plain", "plain-untied")])
def test_ranks_follow_rank_zeros_ties(python, on_zero, elsewhere):
    on_ranks(python, 2, prepare_and_check, on_zero, {}, elsewhere=elsewhere)


def test_a_model_that_cannot_follow_raises_on_every_rank(python):
    def on_rank(rank):
        from tests.support.fsdp2_checks import accelerator_for, sgd
        from tests.support.fsdp2_models import build

        model = build("shared-module" if rank == 2 else "plain")
        with pytest.raises(ValueError, match=r"on rank 2, the model differs from rank 0's in blocks\.0\.up\.bias"):
            accelerator_for().prepare(model, sgd(model))

    on_ranks(python, 3, on_rank)


def test_parameter_groups_keep_their_members_and_settings(python):
    def on_rank(rank):
        import torch

        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_models import build

        def members(model):
            return [[model.head.weight], [model.blocks[1].up.bias, model.blocks[0].up.bias]]

        model = build("plain").to("meta" if rank else "cpu")
        head, biases = members(model)
        optimizer = torch.optim.SGD([{"params": head, "lr": 0.1}, {"params": biases, "lr": 0.2}])
        model, optimizer = accelerator_for().prepare(model, optimizer)
        found = [(list(map(id, group["params"])), group["lr"]) for group in optimizer.param_groups]
        assert found == [(list(map(id, group)), lr) for group, lr in zip(members(model), (0.1, 0.2), strict=True)]

    on_ranks(python, 2, on_rank)


def test_the_upcast_stays_and_nothing_of_ours_does(python):
    def on_rank(_):
        import pickle

        import torch.distributed.fsdp as fsdp

        from tests.support.fsdp2_checks import accelerator_for, sgd, train
        from tests.support.fsdp2_models import build

        accelerator, fully_shard = accelerator_for(mixed_precision="bf16"), fsdp.fully_shard
        model = build("llama-untied").bfloat16()
        model, optimizer = accelerator.prepare(model, sgd(model))
        assert fsdp.fully_shard is fully_shard
        assert "tie_weights" not in vars(model)
        assert b"hf_rocm_patches" not in pickle.dumps([model.state_dict(), optimizer.state_dict()])
        units = [name for name, module in model.named_modules() if isinstance(module, fsdp.FSDPModule)]
        return units, str(model.lm_head.weight.dtype), train(model, optimizer, accelerator.device).tolist()

    assert on_ranks(python, 2, on_rank) == on_ranks(python, 2, on_rank, without=BOTH)


def weights_and_logits(rank, name, options):
    from tests.support.fsdp2_checks import accelerator_for, sgd, split_blocks, tensors_of, train, whole
    from tests.support.fsdp2_models import build

    accelerator = accelerator_for(**options)
    model = build(name)
    if "tp" in options:
        split_blocks(model, accelerator.torch_device_mesh["tp"])
    model, optimizer = accelerator.prepare(model, sgd(model))
    logits = train(model, optimizer, accelerator.device)
    return {name: whole(tensor).tolist() for name, tensor in tensors_of(model).items()}, logits.tolist()


@pytest.mark.parametrize(
    ("name", "options"), [("llama", {}), ("lora", {}), ("gpt2", {"cpu_ram_efficient_loading": False})]
)
def test_what_stock_handles_is_bit_identical(python, release, name, options):
    if release == "1.14.0":  # With this torch, it cannot train a tied model.
        name = "llama-untied"
    patched, stock = (on_ranks(python, 2, weights_and_logits, name, options, without=off) for off in ((), BOTH))
    assert patched == stock


@pytest.mark.parametrize(("name", "efficient"), [("plain", False), ("4-bit", True)])
def test_adds_no_collective_where_stock_skips_the_load(name, efficient):
    def on_rank(rank):
        from tests.support.fsdp2_checks import Traffic, accelerator_for, sgd
        from tests.support.fsdp2_models import build

        accelerator, model = accelerator_for(cpu_ram_efficient_loading=efficient), build(name)
        with Traffic() as traffic:
            accelerator.prepare(model, sgd(model))
        return traffic.calls

    assert on_ranks(python_with(NEW), 2, on_rank) == [0, 0]


@pytest.mark.parametrize("name", ["llama", "buffers"])
def test_hsdp(name):
    on_ranks(python_with(NEW), 4, prepare_and_check, name, {"replicas": 2})


@pytest.fixture(
    scope="module", params=[NEW, *(pytest.param(old, marks=pytest.mark.slow) for old in (MIDDLE, "1.14.0"))]
)
def python_for_tp(request):
    """accelerate's tensor parallelism needs a class that transformers 5 has dropped."""
    return python_with(request.param, "transformers==4.57.6")


def test_tensor_parallelism_is_bit_identical(python_for_tp):
    options = {"tp": 2, "cpu_ram_efficient_loading": False}
    patched, stock = (
        on_ranks(python_for_tp, 4, weights_and_logits, "plain-untied", options, without=off) for off in ((), BOTH)
    )
    assert patched == stock


def test_tensor_parallelism_keeps_a_tie(python_for_tp):
    def on_rank(_):
        from tests.support.fsdp2_checks import accelerator_for, assert_same_model, assert_trains_like, sgd, split_blocks
        from tests.support.fsdp2_models import build

        accelerator, model = accelerator_for(tp=2, cpu_ram_efficient_loading=False), build("plain")
        split_blocks(model, accelerator.torch_device_mesh["tp"])
        model, optimizer = accelerator.prepare(model, sgd(model))
        assert_same_model(model, build("plain"))
        assert_trains_like(model, optimizer, build("plain"), accelerator.device)

    on_ranks(python_for_tp, 4, on_rank)


@pytest.mark.parametrize("transformers", [(), pytest.param(("transformers==5.6.2",), marks=pytest.mark.slow)])
def test_a_checkpoint_whose_head_contradicts_its_config(transformers, tmp_path):
    """from_pretrained, as a launcher runs it: only rank 0 is sure to see that the head has weights of its own."""

    def save():
        from tests.support.fsdp2_models import build

        build("own-head").save_pretrained(tmp_path)

    def on_rank(_):
        import os

        from transformers import LlamaForCausalLM

        from tests.support.fsdp2_checks import accelerator_for, assert_same_model, assert_trains_like, sgd
        from tests.support.fsdp2_models import build

        accelerator = accelerator_for()
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")
        model = LlamaForCausalLM.from_pretrained(tmp_path)
        model, optimizer = accelerator.prepare(model, sgd(model))
        assert_same_model(model, build("own-head"))
        assert_trains_like(model, optimizer, build("own-head"), accelerator.device)

    python = python_with(NEW, *transformers)
    python.call(save)
    on_ranks(python, 2, on_rank)


def test_both_patches_work_after_accelerate_is_imported_again():
    def on_rank(rank):
        import sys

        prepare_and_check(rank, "plain", {})
        for name in [name for name in sys.modules if name.partition(".")[0] == "accelerate"]:
            del sys.modules[name]
        prepare_and_check(rank, "plain", {})

    on_ranks(python_with(NEW), 2, on_rank)


def test_leaves_other_kinds_of_training_alone():
    def check():
        import sys

        from accelerate import Accelerator

        from tests.support.fsdp2_models import build

        model = build("plain")
        before = set(sys.modules)
        assert Accelerator(cpu=True).prepare(model) is model
        assert not [name for name in sys.modules.keys() - before if name.startswith("hf_rocm_patches")]

    python_with(NEW).call(check)
