"""Making every rank's model rank 0's, in what a state dict does not carry: ties and dtypes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.nn import Module, Parameter

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches.accelerate._fsdp2.agreement import from_rank_zero, raise_together
from hf_rocm_patches.patches.accelerate._fsdp2.ties import named_holders
from hf_rocm_patches.patches.accelerate.fsdp2_ties.optimizers import Group, names_in, rebind


class _Form(NamedTuple):
    """A distinct tensor, without its values."""

    names: list[str]
    dtype: torch.dtype
    is_parameter: bool
    requires_grad: bool


def follow_structure(model: Module, groups: Sequence[Group]) -> None:
    """Take rank 0's ties and dtypes, before sharding. Other ranks lose values that the load is about to replace."""
    names, own_forms = names_in(groups, model), _forms(model)
    forms, names_on_zero = from_rank_zero(lambda: (_forms(model), names))
    ties, own_ties = _parameter_names(forms), _parameter_names(own_forms)
    problem = None
    if dist.get_rank() != 0:
        _take_forms(model, forms)
        if _forms(model) != own_forms:
            inform("fsdp2-ties", "this rank's model takes rank 0's ties and dtypes")
        if unmatched := ties ^ _parameter_names(_forms(model)):
            problem = f"the model differs from rank 0's in {' and '.join(sorted(min(unmatched, key=sorted)))}"
        elif own_ties != ties and len(names) != len(names_on_zero):
            problem = "the model's ties differ from rank 0's, and so does the optimizer's number of parameter groups"
        else:
            rebind(groups, names if own_ties == ties else names_on_zero, model)
    raise_together(problem)


def _forms(model: Module) -> list[_Form]:
    """Of what the load replaces. Each buffer has its own."""
    forms: dict[object, _Form] = {}
    for name, holder in named_holders(model):
        if holder.is_persistent:
            tensor = holder.get()
            key = id(tensor) if holder.is_parameter else name
            forms.setdefault(key, _Form([], tensor.dtype, holder.is_parameter, tensor.requires_grad)).names.append(name)
    return list(forms.values())


def _parameter_names(forms: Sequence[_Form]) -> set[frozenset[str]]:
    return {frozenset(form.names) for form in forms if form.is_parameter}


def _take_forms(model: Module, forms: Sequence[_Form]) -> None:
    holders = {name: holder for name, holder in named_holders(model) if holder.is_persistent}
    taken: set[torch.Tensor] = set()
    for form in forms:
        if own := [holders[name] for name in form.names if name in holders]:
            tensor = own[0].get()
            if tensor.dtype != form.dtype or (form.is_parameter and tensor in taken):
                tensor = _stand_in(tensor, form)
            if form.is_parameter:
                taken.add(tensor)
            for holder in own:
                holder.set(tensor)


def _stand_in(tensor: torch.Tensor, form: _Form) -> torch.Tensor:
    if isinstance(tensor, DTensor):  # Under tensor parallelism, rank 0 does not have this rank's values.
        fresh = tensor.detach().to(form.dtype, copy=True)
    else:
        fresh = torch.empty_like(tensor, dtype=form.dtype)
    return Parameter(fresh, form.requires_grad) if form.is_parameter else fresh
