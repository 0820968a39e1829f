"""Where accelerate's code has been edited, on any rank, that code runs on every rank."""

import sys

import pytest

from tests.support.fsdp2 import NEW, on_ranks, python_with

ALL = ("fsdp2-load", "fsdp2-ties", "fsdp2-upcast")
# Each doubles the weights, under the release's own number.
EDITS = {
    "fsdp2_load_full_state_dict": ("sharded_sd[param_name] = tensor\n", "sharded_sd[param_name] = tensor * 2\n"),
    "fsdp2_prepare_model": ("param.data = param.data.to(torch.float32)", "param.data = param.data.float() * 2"),
}


def import_edited(rank, function):
    """As from a checkout on PYTHONPATH."""
    import shutil
    from pathlib import Path

    import accelerate

    checkout = Path(f"checkout-{rank}").resolve()
    shutil.copytree(Path(accelerate.__file__).parent, checkout / "accelerate")
    file = checkout / "accelerate/utils/fsdp_utils.py"
    assert file.read_text().count(EDITS[function][0]) == 1
    file.write_text(file.read_text().replace(*EDITS[function]))
    sys.path.insert(0, str(checkout))
    for name in [name for name in sys.modules if name.partition(".")[0] == "accelerate"]:
        del sys.modules[name]


def prepared(rank, function, edited_on):
    import torch

    from tests.support.fsdp2_checks import accelerator_for, sgd, snapshot
    from tests.support.fsdp2_models import build

    if rank in edited_on:
        import_edited(rank, function)
    model = build("plain-untied", seed=rank).bfloat16()
    model, _ = accelerator_for(mixed_precision="bf16").prepare(model, sgd(model))
    saved = build("plain-untied").bfloat16().head.weight.chunk(2)[rank]
    return snapshot(model), torch.equal(model.head.weight.to_local().cpu(), saved.float() * 2)


@pytest.mark.parametrize(
    ("function", "edited_on", "doubled"),
    [
        ("fsdp2_load_full_state_dict", [0, 1], [True, True]),
        ("fsdp2_load_full_state_dict", [0], [True, False]),
        ("fsdp2_load_full_state_dict", [1], [False, True]),
        ("fsdp2_prepare_model", [0], [True, True]),
        ("fsdp2_prepare_model", [1], [False, False]),
    ],
    ids=str,
)
def test_an_edit_runs_as_on_stock_and_is_named(function, edited_on, doubled):
    python = python_with(NEW)
    stock = on_ranks(python, 2, prepared, function, edited_on, without=ALL)
    assert [is_doubled for _, is_doubled in stock] == doubled
    assert on_ranks(python, 2, prepared, function, edited_on) == stock
    assert python.output.count("so accelerate's own code runs") == 1
    assert f"{'' if 0 in edited_on else 'on rank 1, '}accelerate.utils.fsdp_utils:{function} differs" in python.output


def test_a_loader_that_was_replaced_is_named():
    def on_rank(rank):
        from accelerate.utils import fsdp_utils

        fsdp_utils.fsdp2_load_full_state_dict = fsdp_utils.fsdp2_load_full_state_dict.__wrapped__
        return prepared(rank, None, [])

    python = python_with(NEW)
    assert on_ranks(python, 2, prepared, None, []) == on_ranks(python, 2, on_rank)
    assert "fsdp2-load cannot act" in python.output


def test_two_values_for_one_tie_compute_as_on_stock():
    """Stock loads both, but FSDP gathers a tie from its first name."""

    def on_rank(_):
        from accelerate.utils import fsdp2_load_full_state_dict
        from torch.distributed.fsdp import fully_shard

        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_models import build, logits_of

        accelerator, model = accelerator_for(), fully_shard(build("plain", seed=1))
        fsdp2_load_full_state_dict(accelerator, model, build("plain-untied").state_dict())
        return logits_of(model, accelerator.device).tolist()

    assert on_ranks(python_with(NEW), 2, on_rank) == on_ranks(python_with(NEW), 2, on_rank, without=ALL)
