"""Trains LoRA with a saved head and embedding on a tied Llama, through axolotl's FSDP2 functions."""

from typing import Any

from hf_rocm_patches.patches.accelerate._fsdp2.reproduction import fsdp2_accelerator, run_on_two_ranks
from hf_rocm_patches.testing import BELOW_TRANSFORMERS, BugReproduced, Reproducer, bug_raises, tiny_llama


def tied_llama(**lora: Any) -> Any:
    """With LoRA where there are options for it. Its tied head and embedding are the same on every call."""
    from peft import LoraConfig, get_peft_model

    model = tiny_llama(tie_word_embeddings=True)
    return get_peft_model(model, LoraConfig(**{"target_modules": ["q_proj"], **lora})) if lora else model


def losses_of_two_steps(model: Any, *, sharded: bool, **options: Any) -> list[float]:
    import torch
    from axolotl.monkeypatch.accelerate.fsdp2 import patch_accelerate_fsdp2

    optimizer = torch.optim.SGD([it for it in model.parameters() if it.requires_grad], lr=1)
    tokens = torch.arange(8)[None]
    if sharded:
        patch_accelerate_fsdp2()
        defaults: dict[str, Any] = {"cpu_ram_efficient_loading": True, "auto_wrap_policy": "transformer_based_wrap"}
        accelerator = fsdp2_accelerator(**defaults | options)
        model, optimizer = accelerator.prepare(model, optimizer)
        tokens = tokens.to(accelerator.device)
    losses = []
    for _ in range(2):
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return [loss.item() for loss in losses]


def run() -> str:
    import math

    import axolotl.monkeypatch.accelerate.fsdp2  # noqa: F401 - once, before the ranks are forked

    def on_rank(_: int) -> None:
        saved = {"modules_to_save": ["lm_head", "embed_tokens"]}
        with bug_raises(KeyError, "attribute 'weight' already exists"):
            found = losses_of_two_steps(tied_llama(**saved), sharded=True)
        expected = losses_of_two_steps(tied_llama(**saved), sharded=False)
        if not math.isclose(found[-1], expected[-1], rel_tol=1e-3):
            raise BugReproduced(f"the losses are {found}, and {expected} without FSDP2")

    return f"it trains as it does without FSDP2, {run_on_two_ranks(on_rank)}"


REPRODUCER = Reproducer(
    run=run, requires=("accelerate", "transformers", "peft"), preload=BELOW_TRANSFORMERS, side_by_side=True
)
