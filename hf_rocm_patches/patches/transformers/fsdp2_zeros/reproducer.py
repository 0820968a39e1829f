"""Load a model on a node's second rank, and see how much memory that rank takes."""

import os
from typing import Any

from hf_rocm_patches.testing import BELOW_TRANSFORMERS, BugReproduced, Reproducer, run_ranks
from hf_rocm_patches.testing.llama import tiny_llama


def run() -> str:
    import psutil

    saved = tiny_llama(vocab_size=1 << 20)
    size = sum(weight.nbytes for weight in saved.parameters()) >> 20

    def on_rank(_: int) -> int:
        load_as_second_rank(tiny_llama())  # For what the first load imports.
        before = psutil.Process().memory_info().rss
        _kept = load_as_second_rank(saved)
        return int(psutil.Process().memory_info().rss - before) >> 20

    [taken] = run_ranks(on_rank, 1)
    found = f"a rank that holds only zeros took {taken} MiB for a model of {size}"
    if taken > size / 2:
        raise BugReproduced(found)
    return found


def load_as_second_rank(saved: Any) -> Any:
    """As under `accelerate launch`."""
    os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true", LOCAL_RANK="1")
    return type(saved).from_pretrained(None, config=saved.config, state_dict=saved.state_dict())


REPRODUCER = Reproducer(run=run, requires=("accelerate",), preload=BELOW_TRANSFORMERS, side_by_side=True)
