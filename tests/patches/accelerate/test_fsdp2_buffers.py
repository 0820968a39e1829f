"""Which non-persistent buffers take rank 0's values: those that from_pretrained left blank, and no others."""

import copy
import os

import pytest

from tests.support.fsdp2 import NEW, on_ranks, python_with

ALL = ("fsdp2-load", "fsdp2-ties", "fsdp2-placeholders")


@pytest.fixture(params=[(), pytest.param(("transformers==5.6.2",), marks=pytest.mark.slow)], ids=str)
def python(request):
    return python_with(NEW, *request.param)


def loaded(rank):
    """Its `table` is all sevens on rank 0, and blank elsewhere."""
    from hf_rocm_patches.patches.transformers.fsdp2_placeholders.reproducer import load_with_table

    model = load_with_table(rank)
    assert model.table.tolist() == [0 if rank else 7] * 3
    return model


def test_a_placeholder_takes_rank_zeros_values_whatever_became_of_the_model(python):
    def on_rank(rank):
        import peft
        import torch

        from tests.support.fsdp2_checks import accelerator_for, tensors_of

        accelerator = accelerator_for()
        changes = [
            lambda model: model,
            lambda model: model.bfloat16(),
            lambda model: copy.deepcopy(model.half()).float(),
            copy.deepcopy,
            lambda model: peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])),
            lambda model: torch.nn.Sequential(model, torch.nn.Linear(2, 2)),
        ]
        for change in changes:
            tensors = tensors_of(accelerator.prepare(change(loaded(rank))))
            assert [tensor.tolist() for name, tensor in tensors.items() if name.endswith("table")] == [[7, 7, 7]]

    on_ranks(python, 2, on_rank)


def test_what_the_user_sets_afterwards_stays_as_on_stock(python):
    def on_rank(rank):
        import torch

        from tests.support.fsdp2_checks import accelerator_for

        def flag(dtype=torch.float32):
            return torch.full([3], rank == 0, dtype=dtype)

        accelerator = accelerator_for()
        changes = [
            ("flag", lambda model: model.register_buffer("flag", flag(), persistent=False)),
            ("model.norm.flag", lambda model: model.model.norm.register_buffer("flag", flag(), persistent=False)),
            ("table", lambda model: setattr(model, "table", flag())),
            ("table", lambda model: setattr(model, "table", flag(torch.int64))),
            ("table", lambda model: setattr(model.table, "data", flag())),
            ("table", lambda model: model.table.copy_(flag())),
            ("table", lambda model: (model.table.copy_(flag()), model.bfloat16())),
            ("table", lambda model: model.table.data.copy_(flag())),
            ("table", lambda model: setattr(model, "table", flag(torch.bfloat16))),
            ("table", lambda model: (setattr(model, "table", flag()), model.bfloat16())),
            ("model.rotary_emb.inv_freq", lambda model: model.model.rotary_emb.inv_freq.fill_(rank == 0)),
        ]
        found = []
        for name, change in changes:
            change(model := loaded(rank))
            found += set(accelerator.prepare(model).get_buffer(name).tolist())
        copied = copy.deepcopy(loaded(rank))
        copied.table = flag()
        return [*found, *set(accelerator.prepare(copied).table.tolist())]

    assert on_ranks(python, 2, on_rank) == on_ranks(python, 2, on_rank, without=ALL) == [[1] * 12, [0] * 12]


@pytest.mark.parametrize("weights", ["real", "meta", "zero"])
def test_zeros_do_not_make_a_placeholder(weights):
    def on_rank(rank):
        import torch

        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_models import build

        accelerator, model = accelerator_for(), build("llama")
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")
        if rank and weights == "meta":
            model.to("meta")
        for weight in model.parameters() if rank and weights == "zero" else ():
            weight.detach().zero_()
        model.register_buffer("is_first", torch.tensor(rank == 0), persistent=False)
        return accelerator.prepare(model).is_first.item()

    assert on_ranks(python_with(NEW), 2, on_rank) == [True, False]


def test_the_notes_are_not_on_the_model_and_do_not_keep_it_alive():
    def on_rank(rank):
        import gc
        import weakref

        model = loaded(rank)
        attributes = [sorted(vars(each)) for each in (*model.modules(), *model.buffers())]
        references = weakref.getweakrefcount(model.table), weakref.ref(model)
        del model
        gc.collect()
        return attributes, references[0], references[1]()

    assert on_ranks(python_with(NEW), 2, on_rank) == on_ranks(python_with(NEW), 2, on_rank, without=ALL)
