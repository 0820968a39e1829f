"""The casts between fp32 layers and the rest of a model.

Each reads its dtype from a parameter when it runs, because people convert the model later: peft widens all of it.
"""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from hf_rocm_patches.patches.accelerate.bnb_tied_fp32.portable import (
    Portable,
    PortableMethod,
    own_head_setter,
    traced_embeddings_cast,
    traced_hidden_states_cast,
    traced_input_cast,
    traced_output_cast,
)
from hf_rocm_patches.patches.accelerate.bnb_tied_fp32.selection import Selection

_HALVES = (torch.float16, torch.bfloat16)


def add_casts(model: nn.Module, selection: Selection, is_kept: Callable[[str], bool], *, stock_is_fp32: bool) -> None:
    """`stock_is_fp32`: accelerate itself widens the weight, so that fp32 activations flow from it. Where the model can
    take those, they stay. Elsewhere it computes in half precision, as it does on stock if it runs at all.
    """
    heads = {model.get_submodule(path) for path in selection.heads}
    narrows_output = {layer: layer not in heads for layer in map(model.get_submodule, selection.layers)}
    # Other kept layers relied on the embedding's fp32 output, and torch's own refuse anything else.
    for path, layer in model.named_modules():
        if isinstance(layer, nn.Linear | nn.LayerNorm) and is_kept(f"{path}.weight") and _is_fp32(layer.weight):
            # A linear layer may be kept because its output overflows fp16, as T5's does.
            narrows_output.setdefault(layer, isinstance(layer, nn.LayerNorm))

    sources = [path for path in selection.layers if path not in selection.heads]
    surroundings = {model.get_submodule(path.rpartition(".")[0]) for path in sources}
    refusing = [part for part in surroundings if any(map(_refuses_fp32, part.modules()))]
    reference = _half_precision_parameter(model) if refusing or not stock_is_fp32 else None
    for layer, narrows in narrows_output.items():
        _add_input_cast(layer)
        if narrows and reference:
            layer.register_forward_hook(Portable(cast_output, traced_output_cast, *reference, stock_is_fp32))
    if heads and reference and refusing:
        for part in {getattr(model, "base_model", model), *refusing}:  # DistilBERT's hands them on by position.
            part.register_forward_pre_hook(
                Portable(cast_embeddings, traced_embeddings_cast, *reference), with_kwargs=True
            )
    if heads and hasattr(model, "set_output_embeddings"):
        # `resize_token_embeddings` builds a new head, which needs the cast too.
        model.set_output_embeddings = PortableMethod(set_head, own_head_setter, model)
    if heads and reference and (body := _body_before_fp32(model, sources[0], selection.heads[0])):
        hook = Portable(cast_hidden_states, traced_hidden_states_cast, model.get_submodule(sources[0]))
        body.register_forward_hook(hook)


def cast_inputs(name: str, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    dtype = getattr(layer, name).dtype
    return tuple(_cast(value, dtype) for value in args), {key: _cast(value, dtype) for key, value in kwargs.items()}


def cast_output(
    reference: nn.Module, name: str, unless_autocast: bool, layer: nn.Module, args: Any, output: Any
) -> Any:
    if unless_autocast and getattr(output, "is_cuda", False) and torch.is_autocast_enabled():
        return output  # Under a GPU's autocast, every layer takes fp32.
    return _cast(output, getattr(reference, name).dtype)


def cast_embeddings(reference: nn.Module, name: str, layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    """Scripts make `inputs_embeds` in `model.dtype`, or from the embedding's weight, and both are fp32 now."""
    if "inputs_embeds" in kwargs:
        kwargs["inputs_embeds"] = cast_output(reference, name, True, layer, args, kwargs["inputs_embeds"])
    return args, kwargs


def cast_hidden_states(embedding: Any, base: nn.Module, args: Any, output: Any) -> Any:
    """A chunked loss multiplies them by the head's weight, without calling the head."""
    dtype = embedding.weight.dtype
    if type(output) is tuple:
        return _replacing(output, output[0], _cast(output[0], dtype))
    if getattr(output, "last_hidden_state", None) is not None:
        output.last_hidden_state = _cast(output.last_hidden_state, dtype)
    if states := getattr(output, "hidden_states", None):
        output.hidden_states = (*states[:-1], _cast(states[-1], dtype))
    return output


def set_head(model: nn.Module, new_embeddings: nn.Module) -> None:
    is_new = new_embeddings is not model.get_output_embeddings()
    type(model).set_output_embeddings(model, new_embeddings)
    if is_new and isinstance(new_embeddings, nn.Linear) and _is_fp32(new_embeddings.weight):
        _add_input_cast(new_embeddings)


def _replacing(value: Any, old: Any, new: Any) -> Any:
    if type(value) is tuple:
        return tuple(_replacing(item, old, new) for item in value)
    return new if value is old else value


def _add_input_cast(layer: nn.Module) -> None:
    name = next(name for name, parameter in layer.named_parameters() if parameter.is_floating_point())
    layer.register_forward_pre_hook(Portable(cast_inputs, traced_input_cast, name), with_kwargs=True)


def _refuses_fp32(layer: nn.Module) -> bool:
    """An RMSNorm or a sum of embeddings widens its result. A matrix product and torch's own norms raise."""
    halves = [parameter for parameter in layer.parameters(recurse=False) if parameter.dtype in _HALVES]
    is_norm = isinstance(layer, nn.LayerNorm | nn.GroupNorm)
    return not isinstance(layer, nn.Embedding) and any(is_norm or parameter.dim() > 1 for parameter in halves)


def _body_before_fp32(model: nn.Module, embedding: str, head: str) -> nn.Module | None:
    """A transformers model's body, where no half-precision layer comes between it and the logits."""
    above = embedding.split(".")[:-1]
    depth = len(os.path.commonprefix([above, head.split(".")]))  # noqa: RUF071 - of lists, not of paths
    base = model.get_submodule(".".join(above[: depth + 1]))
    body = getattr(base, "decoder", base)  # OPT calls its base's decoder directly, and T5 is its own base.
    if not hasattr(body, "base_model_prefix") or model.get_submodule(head) in body.modules():
        return None
    after = set(model.parameters()) - set(base.parameters())
    return None if any(parameter.dtype in _HALVES for parameter in after) else body


def _half_precision_parameter(model: nn.Module) -> tuple[nn.Module, str] | None:
    """One that shows the compute dtype. The config does not: before 1.13, accelerate leaves a loaded model's alone."""
    for module in model.modules():
        parameters = dict(module.named_parameters(recurse=False))
        # Not a quantized layer's bias, whose dtype changes as the layer runs.
        if parameters and all(value.dtype in _HALVES for value in parameters.values()):
            return module, next(iter(parameters))
    return None


def _is_fp32(weight: torch.Tensor | None) -> bool:
    return weight is not None and weight.dtype == torch.float32


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value
