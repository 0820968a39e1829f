"""The call with which a process becomes a rank."""

from collections.abc import Mapping, Sequence
from typing import Any

from hf_rocm_patches.hardware.launch import has_several_ranks
from hf_rocm_patches.patches._calls import argument

INIT_PROCESS_GROUP = "torch.distributed.distributed_c10d:init_process_group"


def is_for_several_ranks(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    size = argument(args, kwargs, 3, "world_size")
    return size > 1 if isinstance(size, int) and size > 0 else has_several_ranks()
