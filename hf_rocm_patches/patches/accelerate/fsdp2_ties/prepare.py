"""Holding a model to what it was, around the steps of Accelerator.prepare."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed.fsdp as fsdp
from torch.distributed.tensor import DTensor
from torch.nn import Module, Parameter

from hf_rocm_patches.engine import inform, swapped
from hf_rocm_patches.patches.accelerate._fsdp2.calls import can_work_on, is_sharded, loads_from_rank_zero, uncompiled
from hf_rocm_patches.patches.accelerate._fsdp2.readiness import all_ranks_are_ready, this_rank_is_ready
from hf_rocm_patches.patches.accelerate._fsdp2.ties import find_ties, restore_ties, tying_only
from hf_rocm_patches.patches.accelerate._fsdp2.torch_internals import keep_records_in_step
from hf_rocm_patches.patches.accelerate._fsdp2.units import leaving_shared_to_parents
from hf_rocm_patches.patches.accelerate.fsdp2_ties.buffers import fill_placeholders, keep_aliases
from hf_rocm_patches.patches.accelerate.fsdp2_ties.failure import put_back_on_failure
from hf_rocm_patches.patches.accelerate.fsdp2_ties.optimizers import Group, names_in, rebind
from hf_rocm_patches.patches.accelerate.fsdp2_ties.rank_zero import follow_structure


def prepare_keeping_optimizers(prepare: Callable[[], Any], accelerator: Any, objects: Sequence[Any]) -> Any:
    places = [place for place, candidate in enumerate(objects) if isinstance(candidate, Module)]
    if len(places) != 1 or not can_work_on(objects[places[0]]):
        return prepare()
    model = objects[places[0]]
    loads = loads_from_rank_zero(accelerator, model)
    if not (all_ranks_are_ready("fsdp2-ties") if loads else this_rank_is_ready("fsdp2-ties")):
        return prepare()
    optimizers = [candidate for candidate in objects if isinstance(candidate, torch.optim.Optimizer)]

    def groups() -> list[Group]:  # Asked anew, since accelerate reloads the optimizer's state dict.
        return [group for optimizer in optimizers for group in optimizer.param_groups]

    with put_back_on_failure(accelerator, model, groups):
        if loads:
            follow_structure(model, groups())
        names = names_in(groups(), model)
        prepared = prepare()
    # Before 1.16 accelerate matches parameters by address, and on the meta device every address is 0.
    rebind(groups(), names, prepared[places[0]] if len(objects) > 1 else prepared)
    return prepared


def shard_keeping_ties(shard: Callable[[], Module], accelerator: Any, model: Module) -> Module:
    if is_sharded(model):
        return shard()
    loads = loads_from_rank_zero(accelerator, model)
    if not (all_ranks_are_ready("fsdp2-ties") if loads else this_rank_is_ready("fsdp2-ties")):
        return shard()
    with contextlib.ExitStack() as stack:
        stack.enter_context(put_back_on_failure(accelerator, model, list))
        if loads:
            follow_structure(model, [])  # For those who call fsdp2_prepare_model themselves.
            fill_placeholders(model, accelerator.device)
            restore_aliases = keep_aliases(model, accelerator.device)
        ties = find_ties(model)
        if ties or (loads and hasattr(model, "tie_weights")):
            inform("fsdp2-ties", "holding the model to its own ties, whatever its config says")
        fully_shard = leaving_shared_to_parents(fsdp.fully_shard, model, "fsdp2-ties")
        stack.enter_context(swapped(fsdp, "fully_shard", fully_shard))
        if loads:  # accelerate calls this after each step that splits ties: the move to meta, and the load.
            stack.enter_context(swapped(uncompiled(model), "tie_weights", tying_only(ties, uncompiled(model))))
        sharded = shard()
    if loads:
        restore_aliases()
    if ties:
        restore_ties(ties)
        keep_records_in_step(sharded)
    return sharded


def replicate_keeping_ties(replicate: Callable[[], Any], objects: Sequence[Any]) -> Any:
    """accelerate readies a module for tensor parallelism only if it is the first to hold its parameter."""
    if not any(map(can_work_on, objects)) or not this_rank_is_ready("fsdp2-ties"):
        return replicate()
    ties = [tie for candidate in objects if can_work_on(candidate) for tie in find_ties(candidate)]
    for first, *others in ties:
        if not isinstance(first.get(), DTensor):
            for holder in others:
                holder.set(Parameter(first.get().data, first.get().requires_grad))
    try:
        return replicate()
    finally:
        restore_ties(ties)
