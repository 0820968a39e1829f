"""Everything that we say in a user's job: each line once, and warnings from rank 0 alone."""

import logging
import os
import sys

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
_logger = logging.getLogger("hf_rocm_patches")
_said: set[str] = set()


def inform(patch_id: str, message: str) -> None:
    """Say what a patch changed, and how to turn it off."""
    say(logging.INFO, _from_patch(patch_id, message))


def warn(patch_id: str, message: str) -> None:
    """Like `inform`, for a change that takes away something the user asked for or makes the job slower."""
    say(logging.WARNING, _from_patch(patch_id, message))


def say(level: int, message: str) -> None:
    if message not in _said:
        _said.add(message)
        if level < logging.WARNING or is_rank_zero():
            # Named in the text, since Python prints the bare message where logging is not configured.
            _logger.log(level, "hf_rocm_patches: %s", message)


def _from_patch(patch_id: str, message: str) -> str:
    return f"{patch_id}: {message.rstrip('.')}. HF_ROCM_PATCHES_DISABLE={patch_id} turns this off."


def is_rank_zero() -> bool:
    distributed = sys.modules.get("torch.distributed")
    # The function is missing while torch is being imported, and in builds without torch.distributed.
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank() == 0
    ranks = (os.environ.get(name, "").strip() for name in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), 0) == 0
