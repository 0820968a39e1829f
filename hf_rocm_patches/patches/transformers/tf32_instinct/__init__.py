"""transformers takes TF32 for an NVIDIA feature, and refuses it on the Instinct GPUs that have it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, inform, set_variable, swapped, take_back
from hf_rocm_patches.hardware import device_architecture, may_have_gpu, torch_build
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS

_SWITCH = "HIPBLASLT_ALLOW_TF32"
_accepted = False


def post_init(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    tf32 = getattr(argument(args, kwargs, 0, "self"), "tf32", None)
    # Never for tf32=None, where torch_compile=True would turn TF32 on unasked. tf32=False undoes what we let through.
    if not (tf32 or (_accepted and tf32 is False)):
        return original(*args, **kwargs)
    from transformers import training_args

    with swapped(training_args, "is_torch_tf32_available", partial(_has_tf32, training_args.is_torch_tf32_available)):
        original(*args, **kwargs)
    if not tf32:
        take_back(_SWITCH)


def _has_tf32(original: Callable[[], bool]) -> bool:
    global _accepted
    architecture = device_architecture()
    if architecture is None or not architecture.tf32:
        return original()
    _accepted = True
    message = f"{architecture.name} has TF32, so tf32=True is accepted"
    build = torch_build()
    if build and build.release and build.release < (2, 10):
        if _SWITCH not in os.environ:
            set_variable(_SWITCH, "1")
        message += f". This torch uses it only with {_SWITCH}=1, and that variable is now {os.environ[_SWITCH]!r}"
    inform(PATCH.id, message)
    return True


PATCH = Patch(
    id="tf32-instinct",
    summary="Accept tf32=True on the Instinct GPUs that have TF32",
    library=TRANSFORMERS,
    releases=Releases(since="4.55.0", tested_through="5.27.1"),
    could_act=lambda: may_have_gpu(lambda architecture: architecture.tf32),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="with tf32=True on gfx942 or gfx950",
    symptom="`TrainingArguments(tf32=True)` raises a ValueError that asks for an Ampere GPU, on an MI300 or an MI350.",
    cause="transformers reports TF32 as unavailable whenever torch is not a CUDA build.",
    log_patterns=(r"--tf32 requires Ampere or a newer GPU arch",),
    log_fits=lambda setup, message: setup.may_have("gfx942", "gfx950"),
    upstream="https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/utils/import_utils.py",
    wraps={"transformers.training_args:TrainingArguments.__post_init__": post_init},
)
