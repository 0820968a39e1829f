"""FSDP2's record of each parameter, and a DTensor's spec. Nothing public reaches them, so all such access is here."""

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.fsdp as fsdp
from torch.distributed.tensor import DeviceMesh, DTensor

_read_all_that_we_use = operator.attrgetter(
    "offload_to_cpu", "sharded_param", "_sharded_param_data", "__class__.reset_sharded_param", "__dict__"
)


def missing_part(sharded: torch.nn.Module | None) -> str | None:
    """What this module needs and torch lacks, found by trying it on `sharded`, or else on a sample."""
    try:
        model = _sharded_sample() if sharded is None else sharded
        for record in itertools.islice(_records(model), 1):
            _read_all_that_we_use(record)
            _parameter_of(record)
        for parameter in itertools.islice((each for each in model.parameters() if isinstance(each, DTensor)), 1):
            as_dtensor(torch.empty(0, dtype=torch.bool, device="meta"), parameter)
    except Exception as error:  # noqa: BLE001 - however the trial fails, the job must not
        return f"{type(error).__name__}: {error}"
    return None


def as_dtensor(shard: torch.Tensor, like: DTensor) -> DTensor:
    # DTensor.from_local would move an offloaded shard to the GPU, and takes several times as long.
    spec = like._spec
    if spec.tensor_meta.dtype != shard.dtype:
        spec = dataclasses.replace(spec, tensor_meta=spec.tensor_meta._replace(dtype=shard.dtype))
    return DTensor(shard, spec, requires_grad=False)


def offloaded_ids(model: torch.nn.Module) -> set[int]:
    """The parameters whose shards FSDP expects on the CPU."""
    return {id(_parameter_of(record)) for record in _records(model) if record.offload_to_cpu}


def managed_parameters(model: torch.nn.Module) -> set[torch.Tensor]:
    return set(map(_parameter_of, _records(model)))


def keep_records_in_step(model: torch.nn.Module) -> None:
    """Tell FSDP of parameters that were tied after sharding, and make one with several records gather from one storage.

    Each record moves an uneven shard into padded storage of its own. The optimizer would update only the last of
    these, and the other modules would go on computing with the weights as they were loaded.
    """
    by_parameter: dict[int, list[Any]] = {}
    for record in _records(model):
        by_parameter.setdefault(id(_parameter_of(record)), []).append(record)
    for parameter, records in by_parameter.items():
        for record in records:
            if len(records) > 1:
                record.reset_sharded_param = _reset_all(record, records)
            if len(records) > 1 or id(record.sharded_param) != parameter:
                record.reset_sharded_param()


def forget_unit(module: torch.nn.Module) -> None:
    """torch refuses to shard a module that it has seen before."""
    with contextlib.suppress(AttributeError):  # An error is on its way to the user, and must not be hidden.
        dist._composable_state._module_state_mapping.pop(module, None)


def _reset_all(record: Any, records: list[Any]) -> Callable[[], None]:
    def reset() -> None:
        type(record).reset_sharded_param(record)
        for other in records:
            if other.sharded_param is record.sharded_param:
                other._sharded_param_data = record._sharded_param_data

    return reset


def _records(model: torch.nn.Module) -> Iterator[Any]:
    states = [module._get_fsdp_state() for module in model.modules() if isinstance(module, fsdp.FSDPModule)]
    for state in dict.fromkeys(states):
        groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
        for group in filter(None, groups):
            yield from group.fsdp_params


def _parameter_of(record: Any) -> torch.Tensor:
    return getattr(record._module_info.module, record._module_info.param_name)


def _sharded_sample() -> torch.nn.Module:
    """It takes no memory, no random numbers and no collective."""
    sample = torch.nn.Module()
    sample.weight = torch.nn.Parameter(torch.empty(1, device="meta"))
    fully_shard = getattr(fsdp, "_fully_shard", fsdp).fully_shard  # Past any spy that is on the public name.
    fully_shard(sample, mesh=DeviceMesh.from_group(dist.group.WORLD, "cpu"))
    return sample
