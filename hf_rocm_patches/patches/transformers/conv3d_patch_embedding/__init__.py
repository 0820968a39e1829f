"""MIOpen crashes or crawls on the Conv3d that cuts a vision model's input into patches."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def init_weights(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Every model ends its construction here, also one that is built empty to be loaded."""
    from torch import nn

    from hf_rocm_patches.patches._patch_embedding import is_patch_embedding, use_matrix_product

    result = original(*args, **kwargs)
    model = argument(args, kwargs, 0, "self")
    for layer in model.modules() if issubclass(type(model), nn.Module) else ():
        if is_patch_embedding(layer):
            use_matrix_product(layer, PATCH.id)
    return result


PATCH = Patch(
    id="conv3d-patch-embedding",
    summary="Compute a vision model's Conv3d patch embedding as a matrix product",
    library=TRANSFORMERS,
    releases=Releases(since="4.55.0", tested_through="5.27.1"),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=lambda: visible_gpus({}) != [],
    when="on a GPU, for a Conv3d whose stride equals its kernel",
    symptom="Qwen-VL, GLM-4V and their relatives end in a segmentation fault at the first image, with no traceback, or "
    "take seconds for each. Text alone works.",
    cause="Their first layer is a `Conv3d` over thousands of inputs that are each one patch large. MIOpen crashes on "
    "that shape, or picks a very slow kernel, on Radeon and Instinct alike.",
    upstream="https://github.com/pytorch/pytorch/issues/165141",
    wraps={"transformers.modeling_utils:PreTrainedModel.init_weights": init_weights},
)
