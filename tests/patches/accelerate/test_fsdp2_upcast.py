"""Master weights without the upcast on the host, and what a prepare that fails leaves behind."""

import pytest

from tests.support.fsdp2 import NEW, on_ranks, python_with

ALL = ("fsdp2-load", "fsdp2-ties", "fsdp2-upcast")


def freeze_a_block(model):
    model.model.layers[0].requires_grad_(False)


def scale_on_loading(model):
    def scale(_module, state, prefix, *_):
        state[f"{prefix}weight"] = state[f"{prefix}weight"] / 3

    model.model.norm.register_load_state_dict_pre_hook(scale)


def scale_on_listing(model):
    def scale(_module, state, prefix, _metadata):
        state[f"{prefix}weight"] = state[f"{prefix}weight"] / 3

    model.model.norm.register_state_dict_post_hook(scale)


def read_on_moving(model):
    """As a layer that keeps something derived from its weight up to date."""
    norm = model.model.norm
    move = norm._apply

    def _apply(*args, **kwargs):
        assert norm.weight.is_meta or type(norm.weight).__name__ == "DTensor" or not norm.weight.isnan().any()
        return move(*args, **kwargs)

    norm._apply = _apply


def read_in_to(model):
    move = model.to

    def to(*args, **kwargs):
        assert model.lm_head.weight.is_meta or not model.lm_head.weight.isnan().any()
        return move(*args, **kwargs)

    model.to = to


def weight_as_buffer(model):
    model.register_buffer("scale", model.model.norm.weight, persistent=False)


def odd_shapes(model):
    for number, shape in enumerate([(0, 3), (1,), (1, 1), (1, 4), (4, 1), (4, 1, 1, 1), (2, 1, 3, 3)]):
        model.register_parameter(f"odd{number}", type(model.lm_head.weight)(model.lm_head.weight.new_ones(shape)))


def several_dtypes(model):
    model.model.layers[0].half()
    model.model.norm.float()


# The model, a change to it, the plugin's options, and whether rank 0 is spared every upcast.
CASES = {
    "tied": ("llama", None, {}, True),
    "untied": ("llama-untied", None, {}, True),
    "frozen": ("llama", freeze_a_block, {}, True),
    "lora": ("lora", None, {}, True),
    "several-dtypes": ("llama", several_dtypes, {}, True),
    "buffers": ("buffers", None, {}, True),
    "load-hook": ("llama", scale_on_loading, {}, True),
    "offload": ("llama", None, {"cpu_offload": True}, True),
    "checkpointing": ("llama", None, {"activation_checkpointing": True}, True),
    "compile": ("llama-untied", None, {"compiled": "whole"}, True),
    "ignored": ("llama", None, {"ignored_modules": r"model\.norm"}, True),
    "4-bit": ("4-bit", None, {}, True),
    "state-dict-hook": ("llama", scale_on_listing, {}, False),
    "read-on-moving": ("llama", read_on_moving, {}, False),
    "read-in-to": ("llama", read_in_to, {}, False),
    "weight-as-buffer": ("llama", weight_as_buffer, {}, False),
    "odd-shapes": ("llama", odd_shapes, {}, False),
    "no-load": ("llama", None, {"cpu_ram_efficient_loading": False}, False),
}


def prepared(rank, case):
    from hf_rocm_patches.patches.accelerate.fsdp2_upcast.reproducer import watching_upcasts
    from tests.support.fsdp2_checks import accelerator_for, sgd, snapshot, ties_of
    from tests.support.fsdp2_models import build

    name, change, options, _ = CASES[case]
    accelerator, model = accelerator_for(mixed_precision="bf16", **options), build(name, seed=rank).bfloat16()
    if change:
        change(model)
    with watching_upcasts() as upcasts:
        model, optimizer = accelerator.prepare(model, sgd(model))
    held = set(optimizer.param_groups[0]["params"])
    strides = {name: (parameter.stride(), parameter in held) for name, parameter in model.named_parameters()}
    return (snapshot(model), ties_of(model), strides), upcasts.bytes


@pytest.mark.parametrize("case", CASES)
def test_the_master_weights_are_stocks(case):
    # Stock cannot prepare that one over gloo.
    stock_is = ["fsdp2-upcast"] if case == "buffers" else ALL
    patched, stock = (on_ranks(python_with(NEW), 2, prepared, case, without=off) for off in ((), stock_is))
    assert [model for model, _ in patched] == [model for model, _ in stock]
    assert (patched[0][1] == 0) is CASES[case][3]
    assert stock[0][1] or case == "4-bit"


@pytest.mark.parametrize("without", [["fsdp2-load"], ["fsdp2-ties"], ["fsdp2-load", "fsdp2-ties"]], ids=str)
def test_it_needs_no_other_patch(without):
    patched, stock = (on_ranks(python_with(NEW), 2, prepared, "tied", without=off) for off in (without, ALL))
    assert [model for model, _ in patched] == [model for model, _ in stock]


def test_it_may_be_off_on_one_rank():
    def on_rank(rank, off_on):
        import hf_rocm_patches

        if rank == off_on:
            hf_rocm_patches.revert("fsdp2-upcast")
        return prepared(rank, "tied")[0]

    assert on_ranks(python_with(NEW), 2, on_rank, 0) == on_ranks(python_with(NEW), 2, on_rank, 1)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.14.0", "1.15.0"])
def test_no_rank_upcasts_where_stock_has_all_do_so(release):
    patched, stock = (on_ranks(python_with(release), 2, prepared, "untied", without=off) for off in ((), ALL))
    assert patched == [(model, 0) for model, _ in stock]
    assert all(upcast for _, upcast in stock)


def test_an_ignored_module_that_accelerate_moves_first_keeps_its_weights():
    """Before 1.16 it goes to the GPU before the state dict is taken. A move to "cpu:0" copies, as that one does."""

    def on_rank(rank):
        import torch

        from tests.support.fsdp2_checks import accelerator_for, sgd, snapshot
        from tests.support.fsdp2_models import build

        accelerator = accelerator_for(mixed_precision="bf16", ignored_modules=r".*q_proj")
        if accelerator.device.type == "cpu":
            accelerator.state.device = torch.device("cpu", 0)
        model = build("llama-untied", seed=rank).bfloat16()
        return snapshot(accelerator.prepare(model, sgd(model))[0])

    assert on_ranks(python_with("1.14.0"), 2, on_rank) == on_ranks(python_with("1.14.0"), 2, on_rank, without=ALL)


def test_a_wrapper_around_the_loader_sees_and_edits_fp32():
    def on_rank(rank):
        from accelerate.utils import fsdp_utils

        loader, seen = fsdp_utils.fsdp2_load_full_state_dict, []

        def edit_and_load(accelerator, model, full_sd, **options):
            full_sd["model.norm.weight"].div_(3)
            full_sd["lm_head.weight"] = full_sd.pop("lm_head.weight") / 3
            seen.extend([isinstance(full_sd, dict), {str(value.dtype) for value in dict(full_sd).values()}])
            seen.extend([{str(value.dtype) for value in full_sd.values()}, len(full_sd._metadata)])
            return loader(accelerator, model, full_sd, **options)

        fsdp_utils.fsdp2_load_full_state_dict = edit_and_load
        return prepared(rank, "untied")[0], seen

    assert on_ranks(python_with(NEW), 2, on_rank) == on_ranks(python_with(NEW), 2, on_rank, without=ALL)


def test_another_loader_does_not_keep_the_weights_in_both_dtypes():
    def on_rank(_):
        from accelerate.utils import fsdp_utils
        from torch.multiprocessing.reductions import StorageWeakRef

        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_models import build

        model, loader, kept = build("llama").bfloat16(), fsdp_utils.fsdp2_load_full_state_dict, []
        in_bf16 = [StorageWeakRef(parameter.untyped_storage()) for parameter in model.parameters()]

        def load_and_count(*args, **options):
            loader(*args, **options)
            kept.append(sum(not storage.expired() for storage in in_bf16))

        fsdp_utils.fsdp2_load_full_state_dict = load_and_count
        accelerator_for(mixed_precision="bf16").prepare(model)
        return kept

    patched, stock = (on_ranks(python_with(NEW), 2, on_rank, without=off) for off in (["fsdp2-load"], ALL))
    assert patched[0] == stock[0] == [0]


def test_whoever_holds_the_old_parameters_still_has_their_values():
    def on_rank(_):
        import torch

        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_models import build

        model = build("llama").bfloat16()
        old = list(model.parameters())
        accelerator_for(mixed_precision="bf16").prepare(model)
        assert all(map(torch.equal, old, build("llama").bfloat16().parameters()))

    on_ranks(python_with(NEW), 2, on_rank)


@pytest.mark.parametrize("step", ["the wrap policy", "a unit", "sharding", "the load"])
@pytest.mark.parametrize(
    "options",
    [
        {"mixed_precision": "bf16"},
        {"mixed_precision": "no"},
        {"mixed_precision": "bf16", "activation_checkpointing": True, "compiled": "whole"},
    ],
    ids=["bf16", "no", "wrapped"],
)
def test_a_prepare_that_fails_leaves_the_model_as_it_was(step, options):
    def on_rank(rank):
        import copy

        import torch

        from tests.support.fsdp2_checks import accelerator_for, sgd, snapshot, ties_of
        from tests.support.fsdp2_models import build, logits_of

        def fail(*_, **__):
            raise ValueError("no")

        def described():
            parts = [(name, type(module), sorted(vars(module))) for name, module in model.named_modules()]
            return snapshot(model), ties_of(model), parts, logits_of(copy.deepcopy(model), "cpu").tolist()

        classes = ["NoSuchLayer" if step == "the wrap policy" else "LlamaDecoderLayer"]
        accelerator = accelerator_for(**options, transformer_cls_names_to_wrap=classes)
        model = build("llama", seed=rank).bfloat16()
        if step == "a unit":
            model.model.layers[1].gain = torch.nn.Parameter(torch.ones(2, 3, dtype=torch.bfloat16).t())
        if step == "sharding":
            model.get_output_embeddings = fail  # Asked once the layers are sharded.
        hook = model.model.norm.register_load_state_dict_pre_hook(fail)
        optimizer, before = sgd(model), described()
        with pytest.raises((ValueError, NotImplementedError), match=r"^no$|NoSuchLayer|non-contiguous"):
            accelerator.prepare(model, optimizer)
        assert described() == before
        assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, model.parameters()))

        hook.remove()
        vars(model).pop("get_output_embeddings", None)
        model.model.layers[1].gain = None
        accelerator.state.fsdp_plugin.transformer_cls_names_to_wrap = ["LlamaDecoderLayer"]
        again, _ = accelerator.prepare(model, sgd(model))
        assert snapshot(again) == snapshot(accelerator.prepare(build("llama").bfloat16()))

    on_ranks(python_with(NEW), 2, on_rank)
