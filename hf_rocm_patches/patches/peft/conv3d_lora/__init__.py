"""A LoRA adapter on a patch embedding is a Conv3d of the same shape, which MIOpen crashes on just the same."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.peft import PEFT


def update_layer(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches._patch_embedding import use_matrix_product, uses_matrix_product

    result = original(*args, **kwargs)
    layer = argument(args, kwargs, 0, "self")
    if uses_matrix_product(layer.get_base_layer()):
        for adapter in (*layer.lora_A.values(), *layer.lora_B.values()):
            use_matrix_product(adapter, PATCH.id)
    return result


PATCH = Patch(
    id="conv3d-lora",
    summary="Compute LoRA on a Conv3d patch embedding as matrix products too",
    library=PEFT,
    releases=Releases(since="0.14.0", tested_through="0.22.0"),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=lambda: visible_gpus({}) != [],
    when="on a layer that conv3d-patch-embedding computes as a matrix product",
    symptom="With LoRA on its patch embedding, Qwen-VL still ends in a segmentation fault at the first image, or takes "
    'seconds for each. `target_modules=["proj"]` matches that layer.',
    cause="peft adds a `Conv3d` with the layer's own kernel and stride, after the model has been built.",
    upstream="https://github.com/pytorch/pytorch/issues/165141",
    wraps={"peft.tuners.lora.layer:_ConvNd.update_layer": update_layer},
)
