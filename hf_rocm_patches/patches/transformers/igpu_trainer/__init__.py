"""In one process, Trainer trains on every GPU that ROCm lists, beginning with the first."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware.desktop import may_be_mixed_desktop
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS


def setup_devices(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.transformers.igpu_trainer.placement import keep_to_discrete_gpus

    device = original(*args, **kwargs)
    return keep_to_discrete_gpus(argument(args, kwargs, 0, "self"), device)


def trainer_init(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.transformers.igpu_trainer.placement import following

    with following(argument(args, kwargs, 1, "model"), argument(args, kwargs, 2, "args")):
        return original(*args, **kwargs)


def call_model_init(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.transformers.igpu_trainer.placement import reconsider

    model = original(*args, **kwargs)
    reconsider(model, argument(args, kwargs, 0, "self").args)
    return model


def wrap_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from hf_rocm_patches.patches.transformers.igpu_trainer.placement import replicate_on_discrete_gpus

    wrapped = original(*args, **kwargs)
    if wrapped is argument(args, kwargs, 1, "model"):
        return wrapped
    return replicate_on_discrete_gpus(wrapped, argument(args, kwargs, 0, "self").args)


PATCH = Patch(
    id="igpu-trainer",
    summary="Keep Trainer off the integrated GPU beside a discrete one",
    library=TRANSFORMERS,
    releases=Releases(since="4.55.0", tested_through="5.27.1"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=may_be_mixed_desktop,
    when="in one process, with an integrated GPU beside a discrete one and no visible-devices variable",
    symptom="On a Ryzen desktop with one Radeon, `trainer.train()` crashes inside `DataParallel`, or runs at the pace "
    "of the processor's graphics, with twice the batch that was asked for.",
    cause="Trainer puts the model on `cuda:0`, and replicates it on every GPU that ROCm lists.",
    upstream="https://github.com/unslothai/unsloth/issues/8792",
    wraps={
        "transformers.training_args:TrainingArguments._setup_devices": setup_devices,
        "transformers.trainer:Trainer.__init__": trainer_init,
        "transformers.trainer:Trainer.call_model_init": call_model_init,
        "transformers.trainer:Trainer._wrap_model": wrap_model,
    },
)
