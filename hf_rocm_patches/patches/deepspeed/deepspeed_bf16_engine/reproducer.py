"""Starts a bf16 engine with `deepspeed.initialize` on two CPU ranks, and asks in which dtype it reduces gradients."""

import os

from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer, ensure_rocm_build
from hf_rocm_patches.testing.ranks import run_ranks


def run() -> str:
    import torch

    ensure_rocm_build()
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}  # Else it compiles a shared-memory backend.

    def on_rank(_: int) -> str:
        model = torch.nn.Linear(4, 4)
        config = {"train_micro_batch_size_per_gpu": 1, "bf16": {"enabled": True}, "zero_optimization": {"stage": 2}}
        engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
        return str(engine.communication_data_type)

    if set(dtypes := run_ranks(on_rank, 2)) != {"torch.float32"}:
        raise BugReproduced(f"the engine reduces gradients in {dtypes[0]}", observed="workaround")
    return "the engine reduces bf16 gradients in fp32"


# Disabling that patch turns this one off too.
REPRODUCER = Reproducer(run=run, alongside=("deepspeed-bf16-config",), preload=TORCH, side_by_side=True)
