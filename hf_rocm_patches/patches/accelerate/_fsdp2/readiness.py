"""Whether a patch can act: torch has what it needs, and accelerate's code is unedited. Asked before any change."""

import torch
import torch.distributed as dist

from hf_rocm_patches.engine import caution, why_edited
from hf_rocm_patches.patches.accelerate._fsdp2.agreement import from_each_rank
from hf_rocm_patches.patches.accelerate._fsdp2.roll_call import call_roll
from hf_rocm_patches.patches.accelerate._fsdp2.torch_internals import missing_part

_explained: set[str] = set()  # Both patches may stand down for one reason, and one line is enough.


def this_rank_is_ready(patch_id: str) -> bool:
    """For where accelerate exchanges nothing, so that we must not either."""
    return _go_on_unless(_reason(patch_id, None), patch_id)


def all_ranks_are_ready(patch_id: str, sharded: torch.nn.Module | None = None) -> bool:
    """A patch's first exchange. Every rank gets the same answer."""
    call_roll(patch_id)
    patch_ids, reasons = zip(*from_each_rank((patch_id, _reason(patch_id, sharded))), strict=True)
    if len(set(patch_ids)) > 1:
        other = next(rank for rank, theirs in enumerate(patch_ids) if theirs != patch_id)
        raise RuntimeError(
            f"rank {dist.get_rank()} is in {patch_id} of hf_rocm_patches, and rank {other} in {patch_ids[other]}: "
            "each rank needs the same patches"
        )
    rank, reason = next(((rank, reason) for rank, reason in enumerate(reasons) if reason), (0, None))
    return _go_on_unless(f"on rank {rank}, {reason}" if rank else reason, patch_id)


def _reason(patch_id: str, sharded: torch.nn.Module | None) -> str | None:
    if part := missing_part(sharded):
        return f"torch {torch.__version__} lacks a private part that the FSDP2 patches need ({part})"
    return why_edited(patch_id)


def _go_on_unless(reason: str | None, patch_id: str) -> bool:
    if reason and (gist := reason.partition(" (")[0]) not in _explained:
        _explained.add(gist)
        caution(patch_id, f"{reason}, so accelerate's own code runs, unpatched")
    return not reason
