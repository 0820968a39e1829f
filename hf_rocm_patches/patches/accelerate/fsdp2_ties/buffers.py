"""Non-persistent buffers, which no state dict carries. A rank keeps its own wherever it has a real one."""

import functools
from collections.abc import Callable

import torch
from torch.nn import Module

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches._placeholders import is_placeholder
from hf_rocm_patches.patches.accelerate._fsdp2.agreement import from_each_rank, from_rank_zero
from hf_rocm_patches.patches.accelerate._fsdp2.parcels import Parcel, is_subclass
from hf_rocm_patches.patches.accelerate._fsdp2.routes import route_to_all
from hf_rocm_patches.patches.accelerate._fsdp2.ties import Holder, named_holders
from hf_rocm_patches.patches.accelerate._fsdp2.transfer import transfer


@torch.no_grad()
def fill_placeholders(model: Module, device: torch.device) -> None:
    """Give this rank rank 0's buffer where its own is on the meta device, or is what `from_pretrained` left."""
    holders = _non_persistent(model)
    lacking = {name for name, holder in holders.items() if torch.distributed.get_rank() != 0 and _lacks_values(holder)}
    wanted = set().union(*from_each_rank(lacking))
    if not wanted:
        return
    inform("fsdp2-ties", f"sending rank 0's values to the ranks that have none for buffers such as {min(wanted)}")

    def describe() -> list[tuple[str, tuple[int, ...], torch.dtype]]:
        buffers = {name: holder.get() for name, holder in holders.items() if name in wanted}
        return [(name, tuple(buffer.shape), buffer.dtype) for name, buffer in buffers.items() if _is_memory(buffer)]

    def read(name: str) -> torch.Tensor:
        return holders[name].get()

    route = route_to_all(device)
    parcels = {
        name: Parcel(functools.partial(read, name), shape, dtype, route, device)
        for name, shape, dtype in from_rank_zero(describe)
    }
    transfer(list(parcels.values()))
    for name in lacking & parcels.keys():
        holders[name].set(parcels[name].shard)


def keep_aliases(model: Module, device: torch.device) -> Callable[[], None]:
    """accelerate restores only the first name of a buffer. Call the result afterwards, to restore the others."""
    before = {holder: holder.get() for holder in _non_persistent(model).values()}

    def restore() -> None:
        for holder, buffer in before.items():
            if getattr(holder.get(), "is_meta", False) and not buffer.is_meta:
                holder.set(buffer.detach().to(device, copy=True))

    return restore


def _non_persistent(model: Module) -> dict[str, Holder]:
    return {name: holder for name, holder in named_holders(model) if not holder.is_persistent}


def _lacks_values(holder: Holder) -> bool:
    return holder.get().is_meta or is_placeholder(holder.module, holder.name, holder.get())


def _is_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized or is_subclass(tensor))
