"""Loading rank 0's full state dict into a sharded model."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, distribute_tensor

from hf_rocm_patches.patches.accelerate._fsdp2.agreement import from_rank_zero, raise_together
from hf_rocm_patches.patches.accelerate._fsdp2.parcels import Parcel
from hf_rocm_patches.patches.accelerate._fsdp2.routes import route_for, route_to_all
from hf_rocm_patches.patches.accelerate._fsdp2.ties import named_holders
from hf_rocm_patches.patches.accelerate._fsdp2.torch_internals import as_dtensor, offloaded_ids
from hf_rocm_patches.patches.accelerate._fsdp2.transfer import transfer
from hf_rocm_patches.patches.accelerate._fsdp2.uncast import UpcastOnReading, upcasts
from hf_rocm_patches.patches.accelerate.fsdp2_load.plan import Entry, State, extra_state_of, make_plan, objection_to
from hf_rocm_patches.patches.accelerate.fsdp2_load.state_dicts import live_state, write_state

_CPU = torch.device("cpu")


@torch.no_grad()
def load(accelerator: Any, model: torch.nn.Module, checkpoint: Any, *, cpu_offload: bool | None, assign: bool) -> None:
    """With `cpu_offload` None, shards go where FSDP expects them."""
    if isinstance(checkpoint, UpcastOnReading):
        checkpoint = checkpoint.without_casts()
    targets = live_state(model)
    plan = from_rank_zero(lambda: make_plan(model, targets, checkpoint))
    raise_together(objection_to(plan, targets, checkpoint))
    offloaded = offloaded_ids(model) if cpu_offload is None else set()

    def is_offloaded(target: torch.Tensor) -> bool:
        return bool(cpu_offload) or id(target) in offloaded

    values = _receive(plan.entries, targets, checkpoint, accelerator, is_offloaded)
    _join_aliases(model, plan.entries, targets)
    assign = assign or any(targets[entry.names[0]].is_meta for entry in plan.entries)  # A copy into meta does nothing.
    values |= extra_state_of(plan)
    write_state(
        model, {name: values[name] for name in targets}, (entry.source for entry in plan.entries), assign=assign
    )


def _receive(
    entries: list[Entry], targets: State, checkpoint: State, accelerator: Any, is_offloaded: Callable[[Any], bool]
) -> dict[str, torch.Tensor]:
    """This rank's state dict, in which tied names hold one object."""
    sharded_route, unsharded_route = functools.cache(route_for), functools.cache(route_to_all)
    values, parcels = {}, {}
    for entry in entries:
        target = targets[entry.names[0]]
        if entry.sharded:
            route = sharded_route(target.device_mesh, target.placements)
            device = torch.device(target.device_mesh.device_type)
        else:
            device = torch.device(accelerator.device)
            route = unsharded_route(device)
        home = _CPU if entry.sharded and is_offloaded(target) else device
        read = functools.partial(_read, checkpoint, entry)
        if route is None or entry.subclass or entry.gather or (entry.sharded and not target.is_contiguous()):
            whole = _broadcast_whole(entry, read, device)
            value = distribute_tensor(whole, target.device_mesh, target.placements) if entry.sharded else whole
            values[entry] = value.to(home)
            del whole, value
        else:
            parcels[entry] = Parcel(read, entry.shape, entry.dtype, route, home, entry.ready)
    transfer(list(parcels.values()))
    for entry, parcel in parcels.items():
        values[entry] = as_dtensor(parcel.shard, targets[entry.names[0]]) if entry.sharded else parcel.shard
    return {name: values[entry] for entry in entries for name in entry.names}


def _read(checkpoint: State, entry: Entry) -> torch.Tensor:
    source = checkpoint[entry.source]
    if isinstance(source, DTensor):
        return source.full_tensor() if entry.gather else source.to_local()
    return source.detach() if entry.subclass else source.detach().as_subclass(torch.Tensor)


def _broadcast_whole(entry: Entry, read: Callable[[], torch.Tensor], device: torch.device) -> torch.Tensor:
    """The slow path, for layouts that torch alone knows how to cut."""
    if dist.get_rank() == 0 or entry.gather:
        whole = read()
        whole = whole.to(entry.dtype) if upcasts(whole, entry.dtype) else whole
        whole = whole.to(device).to(entry.dtype).reshape(entry.shape).contiguous()
    else:
        whole = torch.empty(entry.shape, dtype=entry.dtype, device=device)
    dist.broadcast(whole, src=0)
    return whole


def _join_aliases(model: torch.nn.Module, entries: list[Entry], targets: State) -> None:
    """Tie the names that the plan ties and the model does not."""
    firsts = {
        id(targets[name]): targets[entry.names[0]]
        for entry in entries
        for name in entry.names[1:]
        if targets[name] is not targets[entry.names[0]]
    }
    for _, holder in named_holders(model) if firsts else ():
        holder.set(firsts.get(id(holder.get()), holder.get()))
