"""The visible GPUs, as `status` and `doctor` show them."""

import itertools

from hf_rocm_patches.cli.output import console, new_table, say
from hf_rocm_patches.hardware import ABILITIES, Gpu, locality_of, visible_gpus
from hf_rocm_patches.hardware.architectures import same_generation
from hf_rocm_patches.hardware.machine import amd_adapters
from hf_rocm_patches.hardware.products import architecture_of_product


def gpus_as_json() -> list[dict[str, object]] | None:
    if (gpus := visible_gpus()) is None:
        return None
    return [{"arch": gpu.arch, "pci": gpu.pci, "numa_node": locality_of(gpu).node} for gpu in gpus]


def print_gpus(*, abilities: bool = False) -> None:
    """The partitions of one card share a row."""
    gpus = visible_gpus()
    if gpus is None and (names := amd_adapters()):
        say("AMD GPUs: " + ", ".join(f"{name} ({architecture_of_product(name) or 'unknown'})" for name in names))
        return
    if not gpus:
        say("AMD GPUs: " + ("unknown" if gpus is None else "none visible"))
        return
    rows = [[*_identity(gpu), *(_abilities(gpu) if abilities else ())] for gpu in gpus]
    table = new_table("GPU", "architecture", "PCI address", "NUMA", *(ABILITIES if abilities else ()))
    for row, group in itertools.groupby(range(len(rows)), rows.__getitem__):
        first, *others = group
        table.add_row(f"{first}-{others[-1]}" if others else str(first), *row)
    say()
    console().print(table)


def _identity(gpu: Gpu) -> list[str]:
    name, node = gpu.arch or "unknown", locality_of(gpu).node
    if gpu.arch != gpu.native_arch:
        name = f"{gpu.native_arch or 'unknown'} as {name}"
    elif gpu.architecture:
        name += f" ({gpu.architecture.family})"
    return [name, gpu.pci or "unknown", "-" if node is None else str(node)]


def _abilities(gpu: Gpu) -> list[str]:
    architecture = gpu.architecture
    # An override changes the name, not the silicon.
    if architecture is None or not same_generation(architecture.name, gpu.native_arch or ""):
        return ["unknown"] * len(ABILITIES)
    return architecture.abilities
