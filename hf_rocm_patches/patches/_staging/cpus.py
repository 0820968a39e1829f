"""How many CPUs a rank may keep busy."""

import os

from hf_rocm_patches.hardware.limits import usable_cpus

_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")


def share_of_cpus(ranks_if_unknown: int) -> int:
    """Those that this process may use, shared evenly with the node's other ranks."""
    counts = (os.environ.get(name, "").strip() for name in _LOCAL_RANK_COUNTS)
    ranks = next((int(count) for count in counts if count.isdecimal()), ranks_if_unknown)
    return max(1, usable_cpus() // max(1, ranks))
