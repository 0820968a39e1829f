"""Running accelerate's loader so that the selected parameters reach the model in fp32, unrounded."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from hf_rocm_patches.engine import inform, swapped
from hf_rocm_patches.patches.accelerate.bnb_tied_fp32.casts import add_casts
from hf_rocm_patches.patches.accelerate.bnb_tied_fp32.selection import Selection, kept_by, select


def load(
    original: Callable[..., nn.Module], /, model: Any, bnb_quantization_config: Any, *args: Any, **kwargs: Any
) -> nn.Module:
    config = bnb_quantization_config
    if not isinstance(model, nn.Module):
        return original(model, config, *args, **kwargs)
    loaded = not any(parameter.is_meta for parameter in itertools.islice(model.parameters(), 1))
    is_kept = kept_by(config.keep_in_fp32_modules, loaded=loaded)
    selection = select(model, is_kept)
    if not selection.parameters:
        return original(model, config, *args, **kwargs)

    keeping_fp32 = _restoring_afterwards if loaded else _reading_as_fp32
    with keeping_fp32(model, selection.parameters) as seen:
        model = original(model, _config_for(model, config, selection, loaded=loaded), *args, **kwargs)
    # Of a checkpoint, accelerate widens the names that are in the list, and only for an fp16 model.
    stock_is_fp32 = bool(seen) if loaded else config.torch_dtype == torch.float16 and any(map(is_kept, seen))
    add_casts(model, selection, is_kept, stock_is_fp32=stock_is_fp32)
    inform("bnb-tied-fp32", f"kept {', '.join(sorted(selection.parameters))} tied and in fp32, with casts around them")
    return model


def _config_for(model: nn.Module, config: Any, selection: Selection, *, loaded: bool) -> Any:
    """A copy, so that the caller's lists never get our names."""
    config = copy.copy(config)
    if config.skip_modules is not None:  # Else accelerate makes that list, and puts every tied layer in it.
        linear = [path for path in selection.layers if isinstance(model.get_submodule(path), nn.Linear)]
        config.skip_modules = [*config.skip_modules, *linear]
    if not loaded:  # An automatic device map budgets memory by this list.
        config.keep_in_fp32_modules = [*config.keep_in_fp32_modules, *selection.parameters]
    return config


@contextmanager
def _restoring_afterwards(model: nn.Module, names: list[str]) -> Iterator[list[str]]:
    """accelerate rounds a tied weight under one name before it widens it under the other. Yields those it widened."""
    values = {model.get_parameter(name): model.get_parameter(name).data for name in names}
    widened: list[str] = []
    yield widened
    widened += [name for name in names if model.get_parameter(name).dtype == torch.float32]
    for parameter, value in values.items():
        parameter.data = value.to(parameter.device, torch.float32)


@contextmanager
def _reading_as_fp32(model: nn.Module, names: list[str]) -> Iterator[list[str]]:
    """The checkpoint loader ignores the list unless the model is fp16. Yields the names that it read."""
    from accelerate.utils import bnb, modeling

    set_tensor = modeling.set_module_tensor_to_device
    read = []

    def set_in_fp32(module: nn.Module, tensor_name: str, *args: Any, **kwargs: Any) -> Any:
        if module is model and tensor_name in names:
            kwargs["dtype"] = torch.float32
            read.append(tensor_name)
        return set_tensor(module, tensor_name, *args, **kwargs)

    name = "set_module_tensor_to_device"
    with swapped(modeling, name, set_in_fp32), swapped(bnb, name, set_in_fp32):
        yield read
