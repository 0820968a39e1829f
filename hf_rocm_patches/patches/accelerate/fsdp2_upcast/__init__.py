"""Under mixed precision, accelerate makes an fp32 copy of the whole model in host memory before it shards it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hf_rocm_patches.engine import Evidence, Patch, Releases
from hf_rocm_patches.patches.accelerate import ACCELERATE


def prepare_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.accelerate._fsdp2.calls import arguments_of

    if (call := arguments_of(original, args, kwargs)) is None:
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.fsdp2_upcast.stand_ins import shard_without_upcast

    return shard_without_upcast(partial(original, *args, **kwargs), call["accelerator"], call["model"])


PATCH = Patch(
    id="fsdp2-upcast",
    summary="Make FSDP2's fp32 master weights on the GPU, not in host memory",
    library=ACCELERATE,
    releases=Releases(since="1.14.0", tested_through="1.16.0"),
    evidence=Evidence.REPRODUCED,
    when="under FSDP2 with mixed precision and `cpu_ram_efficient_loading`",
    bypasses=True,
    wraps={"accelerate.utils.fsdp_utils:fsdp2_prepare_model": prepare_model},
    symptom="Under FSDP2 with mixed precision, `Accelerator.prepare` is slow, and needs twice a bf16 model's size in "
    "further host memory: 280 GB for a 70B model.",
    cause="accelerate upcasts every trainable parameter to fp32 on the host, before it sends the ranks their shards. "
    "Before 1.16, every rank does so.",
)
