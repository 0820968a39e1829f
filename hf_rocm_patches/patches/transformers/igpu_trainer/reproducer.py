"""Makes a Trainer, and asks on which GPUs it would run the model."""

from typing import Any

from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer
from hf_rocm_patches.testing.desktop import fake_desktop
from hf_rocm_patches.testing.gpu_tensors import pretend_gpu_tensors


def model_on(device: str | None) -> Any:
    """Nothing can be moved to a simulated GPU: the model is empty, or is on `device` and quantized."""
    import torch

    model = torch.nn.Identity()
    if device:
        model.quantization_method = "bitsandbytes"
        with pretend_gpu_tensors():
            model.weight = torch.nn.Parameter(torch.empty(1, device=device), requires_grad=False)
    return model


def gpus_used_by(trainer: Any) -> list[int]:
    wrapped = trainer._wrap_model(trainer.model)
    return getattr(wrapped, "device_ids", [trainer.args.device.index])


def run() -> str:
    fake_desktop(["gfx1036", "gfx1100", "gfx1100"])
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments("output", per_device_train_batch_size=4, report_to=[])
    trainer = Trainer(model_on(None), arguments)
    if 0 in (used := gpus_used_by(trainer)):
        raise BugReproduced(f"Trainer uses the GPUs {used}, of which 0 is integrated")
    found = (used, str(arguments.device), str(trainer.accelerator.device), arguments.train_batch_size)
    if found != ([1, 2], "cuda:1", "cuda:1", 8):
        raise AssertionError(f"the GPUs, Trainer's and accelerate's device and the batch are {found}")
    return "Trainer uses the two Radeons"


REPRODUCER = Reproducer(run=run, requires=("accelerate",), preload=TORCH, side_by_side=True)
