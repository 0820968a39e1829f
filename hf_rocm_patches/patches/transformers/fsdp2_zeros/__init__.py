"""Under FSDP, from_pretrained has all but a node's first rank fill a whole model's worth of host memory with zeros."""

import os
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import Evidence, Patch, Releases
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def fill_missing(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from transformers.modeling_utils import is_fsdp_enabled

    if not is_fsdp_enabled():
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.transformers.fsdp2_zeros.unwritten import UnwrittenZeros

    with UnwrittenZeros():
        return original(*args, **kwargs)


PATCH = Patch(
    id="fsdp2-zeros",
    summary="Keep the other ranks' blank weights out of host memory under FSDP",
    library=TRANSFORMERS,
    releases=Releases(since="5.6.0", fixed_in="5.23.0"),
    could_act=lambda: "LOCAL_RANK" in os.environ,
    evidence=Evidence.REPRODUCED,
    when="under FSDP with `cpu_ram_efficient_loading`, on all but a node's first rank",
    wraps={"transformers.modeling_utils:PreTrainedModel._move_missing_keys_from_meta_to_device": fill_missing},
    symptom="Despite `cpu_ram_efficient_loading`, each rank takes as much host memory as the model, and the job is "
    "killed in `from_pretrained`.",
    cause="Until rank 0's weights arrive, the other ranks hold zeros in their place. transformers writes each of them, "
    "so the system has to provide all that memory.",
    upstream="https://github.com/huggingface/transformers/pull/45649",
)
