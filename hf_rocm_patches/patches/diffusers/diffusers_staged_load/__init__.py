"""from_pretrained copies to the GPU straight from the mapped checkpoint, whose pages HIP then has to pin."""

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases
from hf_rocm_patches.patches._staging import staging_a_shard
from hf_rocm_patches.patches.diffusers import DIFFUSERS

PATCH = Patch(
    id="diffusers-staged-load",
    summary="Copy a checkpoint to the GPU through small pinned buffers",
    library=DIFFUSERS,
    releases=Releases(since="0.33.0", tested_through="0.44.0"),
    carry=Carry.GUARD,  # It drops none of the library's code, and `Tensor.to` returns what it always did.
    needs=ROCM,
    evidence=Evidence.REPORTED,
    when="where `from_pretrained` loads a large model onto a GPU",
    wraps={
        "diffusers.models.model_loading_utils:load_model_dict_into_meta": staging_a_shard("diffusers-staged-load"),
    },
    symptom="`from_pretrained` with a `device_map` takes minutes instead of seconds.",
    cause="diffusers copies each weight to the GPU straight from the memory-mapped checkpoint. For a large copy HIP "
    "pins the source's pages, which is slow for a mapped file.",
    upstream="https://github.com/safetensors/safetensors/issues/821",
)
