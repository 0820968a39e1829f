"""axolotl puts its own FSDP2 preparation in place of accelerate's, and that too ties by the config."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import Evidence, Patch, Releases, inform, swapped
from hf_rocm_patches.patches.axolotl import AXOLOTL


def prepare_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.accelerate._fsdp2.calls import arguments_of, loads_from_rank_zero, uncompiled

    if (call := arguments_of(original, args, kwargs)) is None:
        return original(*args, **kwargs)
    from torch.distributed import fsdp

    from hf_rocm_patches.patches.accelerate._fsdp2.ties import find_ties, tying_only
    from hf_rocm_patches.patches.accelerate._fsdp2.units import leaving_shared_to_parents

    model = call["model"]
    with swapped(fsdp, "fully_shard", leaving_shared_to_parents(fsdp.fully_shard, model, PATCH.id)):
        if not loads_from_rank_zero(call["accelerator"], model):
            return original(*args, **kwargs)
        inform(PATCH.id, "holding the model to its own ties, whatever its config says")
        # axolotl calls this after each step that splits ties: the move to meta, and the load.
        with swapped(uncompiled(model), "tie_weights", tying_only(find_ties(model), uncompiled(model))):
            return original(*args, **kwargs)


PATCH = Patch(
    id="axolotl-fsdp2-ties",
    summary="Keep a model's ties through axolotl's FSDP2 preparation",
    library=AXOLOTL,
    releases=Releases(since="0.21.0", tested_through="0.21.0"),
    evidence=Evidence.REPRODUCED,
    wraps={"axolotl.monkeypatch.accelerate.fsdp2:fsdp2_prepare_model": prepare_model},
    when="under FSDP2",
    symptom="Under FSDP2, LoRA on a model with tied embeddings and `lora_modules_to_save: [lm_head, embed_tokens]` "
    "stops with `KeyError: \"attribute 'weight' already exists\"`. With the embedding alone, it silently trains the "
    "head too.",
    cause="axolotl replaces accelerate's `fsdp2_prepare_model`, which `fsdp2-ties` mends. Its own moves the model to "
    "the meta device and calls `tie_weights()`, which ties by the config and cannot assign to peft's wrapped head.",
    upstream="https://github.com/huggingface/accelerate/issues/3870",
)
