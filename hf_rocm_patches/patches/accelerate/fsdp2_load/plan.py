"""Deciding by key what a load will move, and refusing before any of it does."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from hf_rocm_patches.engine import warn
from hf_rocm_patches.patches._staging.copies import is_plain
from hf_rocm_patches.patches.accelerate._fsdp2.parcels import is_subclass
from hf_rocm_patches.patches.accelerate.fsdp2_load.declared_ties import declared_families
from hf_rocm_patches.patches.accelerate.fsdp2_load.state_dicts import is_extra_state, layout_of

State = Mapping[str, Any]
_NAMES_IN_AN_ERROR = 10


class Entry(NamedTuple):
    """One distinct tensor."""

    names: tuple[str, ...]
    source: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    sharded: bool
    subclass: bool
    """Its source is not plain memory, so it cannot be sent as bytes."""
    gather: bool
    """Its source is itself spread over the ranks."""
    ready: bool
    """Its source is in host memory, and needs no cast or reordering."""


class Plan(NamedTuple):
    entries: list[Entry]
    extra_state: bytes


def make_plan(model: torch.nn.Module, targets: State, checkpoint: State | None) -> Plan:
    """`targets` is the model's state dict, holding the parameters themselves."""
    if checkpoint is None:
        raise TypeError("rank 0 must pass the full state dict, and it passed None")
    names_by_tensor: dict[int, list[str]] = {}
    extra_names: list[str] = []
    for name, target in targets.items():
        (extra_names if _is_sent_as_object(name, target) else names_by_tensor.setdefault(id(target), [])).append(name)

    groups = _with_sources(model, names_by_tensor, targets, checkpoint)
    missing = [names[0] for names, sources in groups if not sources]
    missing += [name for name in extra_names if name not in checkpoint]
    if missing:
        more = f" and {len(missing) - _NAMES_IN_AN_ERROR} more" if len(missing) > _NAMES_IN_AN_ERROR else ""
        listed = ", ".join(missing[:_NAMES_IN_AN_ERROR])
        raise KeyError(f"the full state dict on rank 0 lacks {listed}{more}, and holds no weight tied to it")

    extra_state = io.BytesIO()
    if extra_names:
        torch.save({name: checkpoint[name] for name in extra_names}, extra_state)
    entries = [_entry(names, sources, targets[names[0]], checkpoint) for names, sources in groups]
    return Plan(entries, extra_state.getvalue())


def extra_state_of(plan: Plan) -> dict[str, Any]:
    def on_own_device(storage: Any, location: str) -> Any:
        return torch.serialization.default_restore_location(storage, location.partition(":")[0])

    return torch.load(io.BytesIO(plan.extra_state), on_own_device, weights_only=False) if plan.extra_state else {}


def objection_to(plan: Plan, targets: State, checkpoint: State | None) -> str | None:
    """Why this rank cannot follow rank 0's plan, if it cannot."""
    planned = {name: entry for entry in plan.entries for name in entry.names}
    own = {name: target for name, target in targets.items() if not _is_sent_as_object(name, target)}
    if unmatched := planned.keys() ^ own.keys():
        return f"the model differs from rank 0's: only one of them has {min(unmatched)}"
    first_names: dict[int, str] = {}
    for name, entry in planned.items():
        if own[name].shape != entry.shape:
            return f"{name} has the shape {tuple(own[name].shape)}, and on rank 0 {entry.shape}"
        if isinstance(own[name], DTensor) != entry.sharded:
            return f"{name} is not sharded as it is on rank 0"
        first = first_names.setdefault(id(own[name]), name)
        if entry.sharded and planned[first] is not entry and isinstance(own[name], torch.nn.Parameter):
            return f"{name} is tied to {first}, and on rank 0 it is not"
        if entry.gather:
            piece = (checkpoint or {}).get(entry.source)
            if not isinstance(piece, DTensor) or piece.is_meta:
                return (
                    f"the state dict has no part of {entry.source}, and rank 0's holds only its own. "
                    "Pass whole tensors on rank 0; with tensor parallelism, turn cpu_ram_efficient_loading off"
                )
    return None


def _with_sources(
    model: torch.nn.Module, names_by_tensor: dict[int, list[str]], targets: State, checkpoint: State
) -> list[tuple[list[str], list[str]]]:
    """The names of each distinct tensor, and the keys that hold it. A declared tie counts only for a missing key."""
    sources = {tensor: [name for name in names if name in checkpoint] for tensor, names in names_by_tensor.items()}
    groups = {tensor: (names, sources[tensor]) for tensor, names in names_by_tensor.items()}
    lacking = [tensor for tensor in groups if not sources[tensor]]
    families = declared_families(model) if lacking else {}
    for tensor in lacking:
        donor = next((member for member in families.get(tensor, ()) if sources.get(member)), None)
        if donor is not None:
            names, donor_names = names_by_tensor[tensor], names_by_tensor[donor]
            if layout_of(targets[names[0]]) == layout_of(targets[donor_names[0]]):
                donor_names += names
                del groups[tensor]
            else:  # Sharded differently, so they can be equal but not one.
                groups[tensor] = (names, sources[donor])
    return [apart for names, keys in groups.values() for apart in _apart(names, keys, targets[names[0]])]


def _apart(names: list[str], keys: list[str], target: torch.Tensor) -> list[tuple[list[str], list[str]]]:
    """Buffers that were registered from one tensor each load their own key, as with accelerate."""
    if isinstance(target, torch.nn.Parameter) or len(keys) < 2:
        return [(names, keys)]
    return [([name], [name if name in keys else keys[0]]) for name in names]


def _is_sent_as_object(name: str, value: object) -> bool:
    return not isinstance(value, torch.Tensor) or is_extra_state(name)


def _entry(names: list[str], sources: list[str], target: torch.Tensor, checkpoint: State) -> Entry:
    source = _checked(sources[0], target, checkpoint)
    for other in sources[1:]:
        if _differ(source, _checked(other, target, checkpoint)):
            warn("fsdp2-load", f"the model ties {other} to {sources[0]}, so its own, different values were not loaded")
    local = source.to_local() if isinstance(source, DTensor) else source
    # accelerate casts floating sources but e4m3fn. Integers are cast only where they could not be trained.
    cast = source.dtype != torch.float8_e4m3fn if source.is_floating_point() else target.requires_grad
    dtype = target.dtype if cast else source.dtype
    return Entry(
        names=tuple(names),
        source=sources[0],
        shape=tuple(target.shape),
        dtype=dtype,
        sharded=isinstance(target, DTensor),
        subclass=is_subclass(local),
        gather=local.shape != source.shape,
        ready=local.is_cpu and local.dtype == dtype and is_plain(local),
    )


def _checked(key: str, target: torch.Tensor, checkpoint: State) -> torch.Tensor:
    source = checkpoint[key]
    if not isinstance(source, torch.Tensor) or source.layout != torch.strided:
        raise TypeError(f"{key} in the full state dict on rank 0 is not a dense tensor")
    if source.is_meta:
        raise ValueError(f"{key} in the full state dict on rank 0 is on the meta device, so it has no values")
    if source.shape != target.shape and (source.shape, target.shape) != ((1,), ()):  # torch allows this one.
        raise ValueError(
            f"{key} has the shape {tuple(source.shape)} in the full state dict on rank 0, "
            f"and {tuple(target.shape)} in the model"
        )
    return source


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    if is_subclass(first) or is_subclass(second) or (first.device, first.dtype) != (second.device, second.dtype):
        return False  # Not worth a copy, for a warning.
    if first.itemsize == 1:  # Older torch cannot compare float8.
        first, second = first.view(torch.uint8), second.view(torch.uint8)
    return first.data_ptr() != second.data_ptr() and not torch.equal(first, second)
