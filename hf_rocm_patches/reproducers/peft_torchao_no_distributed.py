"""LoRA on a layer that is not quantized, with torchao installed and no torch.distributed."""

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.lora import adapt_a_linear_layer
from hf_rocm_patches.reproducers.support.no_distributed import bug_needs_distributed_in, ensure_no_distributed


def run() -> str:
    ensure_no_distributed()
    import peft  # noqa: F401 - outside the block, since a failure here would be transformers' bug

    with bug_needs_distributed_in("torchao"):
        return adapt_a_linear_layer()


REPRODUCER = Reproducer(
    run=run,
    requires=("torchao",),
    alongside=("transformers-torchao-no-distributed", "peft-dtensor-no-distributed"),
)
