"""Under FSDP, from_pretrained leaves some ranks buffers without values, and nothing says afterwards which."""

import os
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import Evidence, Patch, Releases, inform
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def note_placeholders(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import torch
    from transformers.modeling_utils import is_fsdp_enabled

    model = argument(args, kwargs, 0, "self")
    if not (isinstance(model, torch.nn.Module) and is_fsdp_enabled()):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches._placeholders import note

    slots = [(module, name) for module in model.modules() for name in module._non_persistent_buffers_set]
    before = [module._buffers.get(name) for module, name in slots]
    result = original(*args, **kwargs)
    for (module, name), old in zip(slots, before, strict=True):
        if (buffer := module._buffers.get(name)) is not old and buffer is not None:
            inform(PATCH.id, "noting the buffers that from_pretrained makes without values, for fsdp2-ties to fill")
            note(module, name, buffer)
    return result


PATCH = Patch(
    id="fsdp2-placeholders",
    summary="Note the buffers that from_pretrained leaves without values under FSDP",
    library=TRANSFORMERS,
    releases=Releases(since="5.4.0", tested_through="5.27.1"),
    could_act=lambda: "LOCAL_RANK" in os.environ,
    evidence=Evidence.REPRODUCED,
    when="under FSDP with `cpu_ram_efficient_loading`",
    wraps={"transformers.modeling_utils:PreTrainedModel._move_missing_keys_from_meta_to_device": note_placeholders},
    symptom="Under FSDP2, a non-persistent buffer has its values on rank 0 and is all zeros on other ranks, which then "
    "silently compute something else.",
    cause="`from_pretrained` gives each non-persistent buffer a blank placeholder. On all but a node's first rank it "
    "does not initialize the outermost module, and accelerate sends only what is in the state dict.",
)
