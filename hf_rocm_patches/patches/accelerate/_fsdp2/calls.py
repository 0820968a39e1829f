"""Telling a real FSDP2 call from one that is accelerate's alone to answer, and what accelerate will do in it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist


def arguments_of(original: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The arguments by name, if they fit `original` and hold a `model` that we can work on."""
    try:
        call = inspect.signature(original).bind(*args, **kwargs)
    except TypeError:
        return None
    call.apply_defaults()
    return call.arguments if can_work_on(call.arguments.get("model")) else None


def can_work_on(model: object) -> bool:
    """Not on a mock, which can satisfy `isinstance`, nor where there are no ranks, as in a test that mocks FSDP."""
    has_ranks = dist.is_available() and dist.is_initialized() and dist.get_backend() != "fake"
    return has_ranks and issubclass(type(model), torch.nn.Module)


def loads_from_rank_zero(accelerator: Any, model: torch.nn.Module) -> bool:
    """Where accelerate trusts each rank's own model, so do we."""
    return (
        accelerator.state.fsdp_plugin.cpu_ram_efficient_loading
        and not is_sharded(model)
        and not any(type(parameter).__name__ == "Params4bit" for parameter in model.parameters())
    )


def can_keep_weights(accelerator: Any, model: torch.nn.Module) -> bool:
    """Until the load has ended. accelerate keeps rank 0's, but frees the others, whose room the shards may need."""
    from torch.distributed.fsdp import CPUOffloadPolicy

    offloads = isinstance(accelerator.state.fsdp_plugin.cpu_offload, CPUOffloadPolicy)
    return dist.get_rank() == 0 or (not offloads and all(each.is_cpu or each.is_meta for each in model.parameters()))


def is_sharded(model: torch.nn.Module) -> bool:
    from torch.distributed.fsdp import FSDPModule

    return isinstance(model, FSDPModule) or isinstance(uncompiled(model), FSDPModule)


def uncompiled(model: torch.nn.Module) -> torch.nn.Module:
    return model._modules.get("_orig_mod", model)
