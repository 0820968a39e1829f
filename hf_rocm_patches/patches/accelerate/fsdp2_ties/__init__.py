"""Preparing a model for FSDP2 splits its ties, and then ties by the config rather than by what the model was."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hf_rocm_patches.engine import Evidence, Patch, Releases, Target, warn_if_replaced
from hf_rocm_patches.patches.accelerate import ACCELERATE


def prepare(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_fsdp2(args):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.fsdp2_ties.prepare import prepare_keeping_optimizers

    warn_if_replaced("fsdp2-load", PATCH.id, unless="axolotl-fsdp2-ties")
    return prepare_keeping_optimizers(partial(original, *args, **kwargs), args[0], args[1:])


def prepare_tp(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_fsdp2(args):
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.fsdp2_ties.prepare import replicate_keeping_ties

    return replicate_keeping_ties(partial(original, *args, **kwargs), args[1:])


def prepare_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.accelerate._fsdp2.calls import arguments_of

    if (call := arguments_of(original, args, kwargs)) is None:
        return original(*args, **kwargs)
    from hf_rocm_patches.patches.accelerate.fsdp2_ties.prepare import shard_keeping_ties

    return shard_keeping_ties(partial(original, *args, **kwargs), call["accelerator"], call["model"])


def _is_fsdp2(args: tuple[Any, ...]) -> bool:
    """Asked of a method's instance. One whose state was reset has no answer, and a mock has one that is not True."""
    return bool(args) and getattr(args[0], "is_fsdp2", False) is True


PATCH = Patch(
    id="fsdp2-ties",
    summary="Keep a model's ties, buffers and optimizer through FSDP2's prepare",
    library=ACCELERATE,
    releases=Releases(since="1.7.0", tested_through="1.16.0"),
    evidence=Evidence.REPRODUCED,
    when="under FSDP2",
    bypasses=True,
    wraps={
        "accelerate.utils.fsdp_utils:fsdp2_prepare_model": prepare_model,
        "accelerate.accelerator:Accelerator.prepare": prepare,
        Target("accelerate.accelerator:Accelerator._prepare_tp", optional=True): prepare_tp,
    },
    relies_on=(
        "accelerate.accelerator:Accelerator.is_fsdp2",
        "accelerate.accelerator:Accelerator._prepare_fsdp2",
    ),
    symptom=(
        "Under FSDP2, `Accelerator.prepare` fails on a key such as `lm_head.weight`, or silently returns another "
        "model: tied weights come apart, a head with weights of its own is overwritten, or the optimizer lacks "
        "some parameters."
    ),
    cause=(
        "With `cpu_ram_efficient_loading`, accelerate moves the model to the meta device, which splits ties, and then "
        "calls `tie_weights()`, which ties by the config. It then maps the optimizer by the names from before."
    ),
    log_patterns=(
        r"FSDP2 mapping failed \(missing: ",
        r"Parameters missing after FSDP2 wrapping: ",
        r"is shared with a parameter already managed by another FSDP group",
    ),
    upstream="https://github.com/huggingface/accelerate/issues/3870",
)
