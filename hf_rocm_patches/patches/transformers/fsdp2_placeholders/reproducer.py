"""Load and prepare a model whose outermost module has a non-persistent buffer."""

import os
from typing import Any

from hf_rocm_patches.patches.accelerate._fsdp2.reproduction import fsdp2_accelerator, run_on_two_ranks
from hf_rocm_patches.testing import BELOW_TRANSFORMERS, BugReproduced, Reproducer
from hf_rocm_patches.testing.llama import tiny_llama


def run() -> str:
    def on_rank(rank: int) -> None:
        accelerator = fsdp2_accelerator(cpu_ram_efficient_loading=True)
        model = load_with_table(rank)
        if (table := accelerator.prepare(model).table.tolist()) != [7, 7, 7]:
            raise BugReproduced(f"on rank {rank} the buffer is {table}, and on rank 0 all sevens")

    return f"a buffer that from_pretrained left blank has rank 0's values, {run_on_two_ranks(on_rank)}"


def load_with_table(rank: int) -> Any:
    """As under `accelerate launch`."""
    import torch
    from transformers import LlamaForCausalLM

    class WithTable(LlamaForCausalLM):
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.register_buffer("table", torch.full([3], 7.0), persistent=False)

        def _init_weights(self, module: Any) -> None:
            super()._init_weights(module)
            if module is self:
                torch.nn.init.constant_(self.table, 7)

    saved = tiny_llama()
    os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true", LOCAL_RANK=str(rank))
    return WithTable.from_pretrained(None, config=saved.config, state_dict=saved.state_dict())


REPRODUCER = Reproducer(
    run=run,
    requires=("accelerate",),
    alongside=("fsdp2-load", "fsdp2-ties"),
    preload=BELOW_TRANSFORMERS,
    side_by_side=True,
)
