"""Showing accelerate parameters that are fp32 already and take no memory, and its loader the real ones.

Each rank decides for itself: what the ranks send each other is the same either way.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module, Parameter

from hf_rocm_patches.engine import inform, may_bypass, swapped
from hf_rocm_patches.patches.accelerate._fsdp2.calls import can_keep_weights, loads_from_rank_zero
from hf_rocm_patches.patches.accelerate._fsdp2.uncast import Uncast, UpcastOnReading, upcasts

_LOADER = "fsdp2_load_full_state_dict"
_MAKERS_OF_A_STATE_DICT = ("state_dict", "_save_to_state_dict", "get_extra_state")


def shard_without_upcast(shard: Callable[[], Module], accelerator: Any, model: Module) -> Module:
    from accelerate.utils import fsdp_utils

    parameters = _parameters_to_spare(accelerator, model)
    if not (parameters and may_bypass("fsdp2-upcast")):
        return shard()
    inform("fsdp2-upcast", "the weights become fp32 as they are loaded, and not in host memory beforehand")
    weights = {parameter: Uncast(parameter.data) for parameter in parameters}
    # Not by address: before 1.16, accelerate first moves ignored modules to the GPU, which copies their stand-ins.
    by_key = {key: weights[value] for key, value in model.state_dict(keep_vars=True).items() if value in weights}
    try:
        for parameter in parameters:
            # Through `.data`, as accelerate upcasts, so that ties hold. Were one ever read, NaN would show it.
            parameter.data = torch.full([], torch.nan, dtype=torch.float32, device="cpu").expand(parameter.shape)
        with swapped(fsdp_utils, _LOADER, _given_sources(getattr(fsdp_utils, _LOADER), by_key)):
            return shard()
    finally:  # For a model that failed, and for whoever else holds these parameters.
        for parameter, weight in weights.items():
            parameter.data = weight.source


def _given_sources(loader: Callable[..., Any], by_key: dict[str, Uncast]) -> Callable[..., Any]:
    @functools.wraps(loader)
    def load(accelerator: Any, model: Module, full_sd: dict[str, Any], **options: Any) -> Any:
        state = UpcastOnReading({key: by_key.get(key, value) for key, value in full_sd.items()})
        vars(state).update(vars(full_sd))  # torch's `_metadata`.
        return loader(accelerator, model, state, **options)

    return load


def _parameters_to_spare(accelerator: Any, model: Module) -> list[Parameter]:
    """Those that accelerate is about to upcast, and whose values nothing but the loader will read."""
    if accelerator.mixed_precision == "no" or not loads_from_rank_zero(accelerator, model):
        return []
    if not can_keep_weights(accelerator, model) or not all(map(_lists_like_torch, model.modules())):
        return []
    if not _moves_like_torch(model):
        return []
    if torch.__future__.get_swap_module_params_on_conversion():  # The parameters themselves would go to meta.
        return []
    buffers = set(model.buffers())
    return [
        parameter
        for parameter in model.parameters()
        if type(parameter) is Parameter and parameter.requires_grad and upcasts(parameter, torch.float32)
        if parameter.layout == torch.strided and parameter.is_contiguous() and parameter not in buffers
        if parameter.numel() > 1  # Else the shard would keep the stand-in's strides of 0.
    ]


def _moves_like_torch(model: Module) -> bool:
    """accelerate moves it to the meta device, and the program's own code for that may read the weights."""
    movers = [model.to, *(module._apply for module in model.modules())]
    homes = {str(getattr(mover, "__module__", "")).partition(".")[0] for mover in movers}
    return homes <= {"torch", "transformers", "diffusers", "peft"}


def _lists_like_torch(module: Module) -> bool:
    """Whether its state dict holds its tensors untouched. The hook of activation checkpointing only renames them."""
    hooks = [*module._state_dict_pre_hooks.values(), *module._state_dict_hooks.values()]
    return all(
        getattr(hook, "__qualname__", "") == "ActivationWrapper._post_state_dict_hook" for hook in hooks
    ) and all(
        getattr(getattr(module, name), "__func__", None) is getattr(Module, name) for name in _MAKERS_OF_A_STATE_DICT
    )
