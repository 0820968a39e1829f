"""accelerate's FSDP2 loader needs rank 0's checkpoint to list exactly the model's keys, tied names included."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import Evidence, Patch, Releases, inform
from hf_rocm_patches.patches.accelerate import ACCELERATE


def load_by_key(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.accelerate._fsdp2.calls import arguments_of

    if (call := arguments_of(original, args, kwargs)) is None:
        return original(*args, **kwargs)
    import accelerate

    from hf_rocm_patches.patches.accelerate._fsdp2.readiness import all_ranks_are_ready
    from hf_rocm_patches.patches.accelerate.fsdp2_load.load import load

    if not all_ranks_are_ready(PATCH.id, call["model"]):
        return original(*args, **kwargs)
    inform(PATCH.id, "loading by key, and sending each rank only its own shards")
    # 1.6 copies into the parameters and returns nothing. Later releases replace them and return the model.
    assign = not accelerate.__version__.startswith("1.6.")
    load(call["accelerator"], call["model"], call["full_sd"], cpu_offload=call.get("cpu_offload"), assign=assign)
    return call["model"] if assign else None


PATCH = Patch(
    id="fsdp2-load",
    summary="Load a full state dict into an FSDP2 model by key, ties included",
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    evidence=Evidence.REPRODUCED,
    bypasses=True,
    wraps={"accelerate.utils.fsdp_utils:fsdp2_load_full_state_dict": load_by_key},
    relies_on=("accelerate.state:PartialState.is_main_process",),  # That it is rank 0, which has the state dict.
    symptom=(
        "Loading a checkpoint into an FSDP2 model hangs, raises on rank 0 alone, or silently loads the wrong weights. "
        "Before accelerate 1.16, a model with a persistent buffer does not load at all."
    ),
    cause=(
        "A sharded model lists both names of a tied weight, while a checkpoint often holds one. "
        "Before 1.14 the loader pairs tensors by position; since then it raises for the second name, on rank 0 only."
    ),
    log_patterns=(
        r"found in sharded model state dict but missing from full state dict",
        r"AttributeError: 'Tensor' object has no attribute 'device_mesh'",
    ),
    upstream="https://github.com/huggingface/accelerate/pull/4025",
)
