"""The NUMA node and the CPUs next to a GPU."""

import re
from typing import NamedTuple

from hf_rocm_patches.hardware.sysroot import numbered_entries, read
from hf_rocm_patches.hardware.topology import NODES, Gpu, read_properties


class Locality(NamedTuple):
    node: int | None = None
    cpus: frozenset[int] = frozenset()
    """Empty where they are unknown, or where no CPU is nearer than another."""


def locality_of(gpu: Gpu) -> Locality:
    """From the PCI device, or where that says nothing, from the GPU's lightest link to a CPU node."""
    device = f"sys/bus/pci/devices/{gpu.pci}"
    stated = _text(f"{device}/numa_node")
    if stated == "-1":
        # The firmware names no node, and KFD then links to the first. That is true only where there is no other.
        return Locality(_linked_node(gpu) if sum(map(_is_cpu_node, numbered_entries(NODES))) == 1 else None)
    node = int(stated) if re.fullmatch(r"\d{1,5}", stated) else _linked_node(gpu)
    if node is None:
        return Locality()
    lists = (f"{device}/local_cpulist", f"sys/devices/system/node/node{node}/cpulist")
    return Locality(node, next(filter(None, (parse_cpu_list(_text(name)) for name in lists)), frozenset()))


def parse_cpu_list(text: str) -> frozenset[int]:
    """The kernel's `0-3,8,10-11`, which is in order. Anything else gives no CPUs."""
    cpus: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part)) or (cpus and int(match[1]) <= cpus[-1]):
            return frozenset()
        cpus.extend(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def _linked_node(gpu: Gpu) -> int | None:
    folder = f"{NODES}/{gpu.node}/io_links"
    links = [_properties(f"{folder}/{number}") for number in numbered_entries(folder)]
    by_weight = sorted((link["weight"], link["node_to"]) for link in links if {"weight", "node_to"} <= link.keys())
    return next((node for _, node in by_weight if _is_cpu_node(node)), None)


def _is_cpu_node(node: int) -> bool:
    return bool(_properties(f"{NODES}/{node}").get("cpu_cores_count"))


def _text(name: str) -> str:
    try:
        return read(name)
    except OSError:
        return ""


def _properties(folder: str) -> dict[str, int]:
    try:
        return read_properties(folder)  # In a container, links to hidden GPUs cannot be read either.
    except OSError:
        return {}
