"""The record that FSDP2 keeps of each parameter. Nothing public reaches it, so all such access is in this module."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule


def offloaded_ids(model: torch.nn.Module) -> set[int]:
    """The parameters whose shards FSDP expects on the CPU."""
    return {id(_parameter_of(record)) for record in _records(model) if record.offload_to_cpu}


def managed_parameters(model: torch.nn.Module) -> set[torch.Tensor]:
    return set(map(_parameter_of, _records(model)))


def keep_records_in_step(model: torch.nn.Module) -> None:
    """Make a parameter that was tied after sharding, and so has several records, gather from one storage.

    Each record moves an uneven shard into padded storage of its own. The optimizer would update only the last of
    these, and the other modules would go on computing with the weights as they were loaded.
    """
    by_parameter: dict[int, list[Any]] = {}
    for record in _records(model):
        by_parameter.setdefault(id(_parameter_of(record)), []).append(record)
    for records in by_parameter.values():
        if len(records) > 1:
            for record in records:
                record.reset_sharded_param = _reset_all(record, records)
                record.reset_sharded_param()


def _reset_all(record: Any, records: list[Any]) -> Callable[[], None]:
    def reset() -> None:
        type(record).reset_sharded_param(record)
        for other in records:
            if other.sharded_param is record.sharded_param:
                other._sharded_param_data = record._sharded_param_data

    return reset


def _records(model: torch.nn.Module) -> Iterator[Any]:
    states = [module._get_fsdp_state() for module in model.modules() if isinstance(module, FSDPModule)]
    for state in dict.fromkeys(states):
        groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
        for group in filter(None, groups):
            yield from group.fsdp_params


def _parameter_of(record: Any) -> torch.Tensor:
    return getattr(record._module_info.module, record._module_info.param_name)
