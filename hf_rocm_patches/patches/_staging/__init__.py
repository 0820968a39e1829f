"""Copies from host memory to a GPU, through a few small pinned buffers. docs/loading.md describes them."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.patches._calls import argument


def staging_a_shard(patch_id: str) -> Callable[..., Any]:
    """The fix for a function that takes a shard's state dict and makes its copies itself."""

    def load_shard(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        from hf_rocm_patches.patches._staging.loading import loading, staged_copies

        with loading(argument(args, kwargs, 1, "state_dict")), staged_copies(patch_id):
            return original(*args, **kwargs)

    return load_shard
