"""Keeping each parameter in one FSDP unit, whatever the wrap policy would do."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from packaging.version import Version
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from torch.nn import Module, Parameter

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches.accelerate._fsdp2.ties import Holder, parameter_holders
from hf_rocm_patches.patches.accelerate._fsdp2.torch_internals import managed_parameters

# Older torch trains a weight that is tied across units. Regrouping would change how its gradients round.
_ALLOWS_TIES_ACROSS_UNITS = Version(torch.__version__).release < (2, 13)


def leaving_shared_to_parents(fully_shard: Callable[..., Any], model: Module, patch_id: str) -> Callable[..., Any]:
    """A `fully_shard` that leaves each parameter that is also used outside the unit to a unit further up."""
    shared_holders = _shared_holders(model)
    can_ignore = "ignored_params" in inspect.signature(fully_shard).parameters

    @functools.wraps(fully_shard)
    def shard(module: Any, **options: Any) -> Any:
        roots = [module] if isinstance(module, Module) else list(module)
        ignored = options.get("ignored_params") or set()
        claimed = _parameters(roots, skip=_is_unit) - ignored
        # From 1.14 accelerate makes units of the embedding and the final norm, even inside a unit, as BERT's is.
        if any(isinstance(parameter, DTensor) for parameter in claimed) and claimed & managed_parameters(model):
            inform(patch_id, "a module that is already inside an FSDP unit is not sharded again")
            return module
        straddling = claimed & {holder.get() for holder in shared_holders}
        if straddling:
            outside = [] if model in roots else [model]
            straddling &= _parameters(outside, skip=lambda inner: inner in roots)
        if not straddling:
            return fully_shard(module, **options)
        inform(patch_id, "a parameter that the wrap policy would put in two FSDP units stays in one")
        # A parent takes only what it finds outside its inner units, so the last holder cannot become one.
        found_by_parent = _parameters([model], skip=lambda inner: inner in roots or _is_unit(inner))
        if can_ignore and len(roots) == 1 and straddling <= found_by_parent:
            return fully_shard(module, **options | {"ignored_params": ignored | straddling})
        return module

    return shard


def _shared_holders(model: Module) -> list[Holder]:
    """A holder of each parameter that has several names, through a tie or through a module with several parents."""
    by_parameter: dict[Parameter, list[Holder]] = {}
    for holder in parameter_holders(model).values():
        by_parameter.setdefault(holder.get(), []).append(holder)
    return [
        holders[0]
        for holders in by_parameter.values()
        if len(holders) > 1 and not (_ALLOWS_TIES_ACROSS_UNITS and len(set(holders)) > 1)
    ]


def _is_unit(module: Module) -> bool:
    return isinstance(module, FSDPModule)


def _parameters(roots: Iterable[Module], *, skip: Callable[[Module], bool]) -> set[Parameter]:
    return {parameter for module in _modules(roots, skip) for parameter in module.parameters(recurse=False)}


def _modules(roots: Iterable[Module], skip: Callable[[Module], bool]) -> Iterator[Module]:
    pending, seen = list(roots), set()
    while pending:
        module = pending.pop()
        if module not in seen:
            seen.add(module)
            yield module
            pending += [child for child in module.children() if not skip(child)]
