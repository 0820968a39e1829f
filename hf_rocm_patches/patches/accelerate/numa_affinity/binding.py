"""Binding this process to the CPUs next to its GPU."""

import os

from hf_rocm_patches.engine import inform
from hf_rocm_patches.hardware import gpu_of_rank, locality_of

# Our last binding, and the CPUs permitted before it: a later call may move the process to another socket.
_permitted_before: dict[frozenset[int], frozenset[int]] = {}


def bind(local_rank: int) -> str | None:
    """Returns the reason where it changes nothing."""
    if (gpu := gpu_of_rank(local_rank)) is None:
        return "sysfs does not show which GPU it uses"
    node, near = locality_of(gpu)
    if not near:
        return f"sysfs names no NUMA node with CPUs for GPU {gpu.pci}"
    current = frozenset(os.sched_getaffinity(0))
    permitted = _permitted_before.get(current, current)
    if not (cpus := near & permitted):
        return f"it may use none of those on NUMA node {node}, where GPU {gpu.pci} is"
    try:
        os.sched_setaffinity(0, cpus)
    except OSError as error:  # A sandbox forbids the call, or the cgroup has shrunk.
        return f"the system refused to change them ({error})"
    _permitted_before.clear()
    _permitted_before[cpus] = permitted
    inform(
        "numa-affinity", f"bound local rank {local_rank} to {len(cpus)} CPUs of NUMA node {node}, next to GPU {gpu.pci}"
    )
    return None
