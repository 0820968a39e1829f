"""from_pretrained copies to the GPU straight from the mapped checkpoint, whose pages HIP then has to pin."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._staging import staging_a_shard
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def load_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches._staging.loading import loading

    with loading(argument(args, kwargs, 1, "state_dict")):
        return original(*args, **kwargs)


def load_tensor(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches._staging.loading import staged_copies

    with staged_copies(PATCH.id, of=argument(args, kwargs, 0, "tensor")):
        return original(*args, **kwargs)


PATCH = Patch(
    id="staged-load",
    summary="Copy a checkpoint to the GPU through small pinned buffers",
    library=TRANSFORMERS,
    releases=Releases(since="4.55.0", tested_through="5.27.1"),
    carry=Carry.GUARD,  # It drops none of the library's code, and `Tensor.to` returns what it always did.
    needs=ROCM,
    evidence=Evidence.REPORTED,
    when="where `from_pretrained` loads a large model onto a GPU",
    wraps={
        Target("transformers.core_model_loading:convert_and_load_state_dict_in_model", optional=True): load_model,
        Target("transformers.core_model_loading:_materialize_copy", optional=True): load_tensor,
        Target("transformers.modeling_utils:_load_state_dict_into_meta_model", optional=True): (
            staging_a_shard("staged-load")  # transformers 4 has one function for both.
        ),
    },
    symptom="`from_pretrained` with a `device_map` takes minutes instead of seconds.",
    cause="transformers copies each weight to the GPU straight from the memory-mapped checkpoint. For a large copy HIP "
    "pins the source's pages, which is slow for a mapped file.",
    upstream="https://github.com/safetensors/safetensors/issues/821",
)
