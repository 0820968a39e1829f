"""Copying what the checks read of a machine. It is numbers and products: nothing in it names a host or a user."""

import contextlib
import errno
import re
from collections.abc import Iterator
from pathlib import Path

from hf_rocm_patches.hardware import machine
from hf_rocm_patches.hardware.packages import find_library
from hf_rocm_patches.hardware.storage import MOUNTS
from hf_rocm_patches.hardware.sysroot import KFD_DEVICE, device_error, numbered_entries, read
from hf_rocm_patches.hardware.system import (
    ADAPTERS,
    DXG_DEVICE,
    KERNEL_RELEASE,
    current_system,
    display_adapters,
    text_of,
)
from hf_rocm_patches.hardware.topology import NODES, format_properties, pci_address, read_properties, render_device

Files = Iterator[tuple[str, str]]


def write_capture(folder: Path) -> bool:
    """Returns whether there was anything to copy. Raises OSError, also where the folder holds something already."""
    files = dict(_files())
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):  # An older capture's nodes would mix with these.
        raise OSError(errno.ENOTEMPTY, "the folder is not empty")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return bool(files)


def _files() -> Files:
    if nodes := numbered_entries(NODES):
        yield from _device(KFD_DEVICE)
        yield from _device(machine.NVIDIA_DEVICE)
        yield from _numbers(machine.DRIVER_RELEASE)
        yield from _files_of_cluster()
    elif current_system() != "linux":
        yield from _files_of_windows()
    for node in nodes:
        folder = f"{NODES}/{node}"
        for part in (folder, *(f"{folder}/io_links/{link}" for link in numbered_entries(f"{folder}/io_links"))):
            try:
                yield f"{part}/properties", format_properties(read_properties(part))
            except OSError as error:
                yield f"{part}/properties", _refusal(error.errno)
        with contextlib.suppress(OSError, KeyError):  # Recorded above.
            yield from _files_of_node(node, read_properties(folder))


def _files_of_node(node: int, properties: dict[str, int]) -> Files:
    if not properties["simd_count"]:
        yield from _numbers(f"sys/devices/system/node/node{node}/cpulist")
        return
    yield from _device(render_device(properties["drm_render_minor"]))
    for name in ("numa_node", "local_cpulist"):
        yield from _numbers(f"sys/bus/pci/devices/{pci_address(properties)}/{name}")
    if re.fullmatch(r"identity|DMA(-FQ)?", mode := text_of(name := machine.iommu_file(pci_address(properties)))):
        yield name, f"{mode}\n"


def _files_of_cluster() -> Files:
    if size := machine.shared_memory_size():
        yield MOUNTS, f"tmpfs /dev/shm tmpfs size={size >> 10}k 0 0\n"
    if machine.is_cray():
        yield KERNEL_RELEASE, "cray\n"
    if machine.has_slingshot():
        yield machine.SLINGSHOT_DEVICES[0], ""
        if machine.network_plugin() or find_library(machine.NETWORK_PLUGINS):
            yield "usr/lib/librccl-net.so", ""


def _files_of_windows() -> Files:
    yield ADAPTERS, "".join(f"{name}\n" for name in display_adapters() or [])
    if current_system() == "wsl":
        yield KERNEL_RELEASE, "microsoft\n"
        yield from _device(DXG_DEVICE)
        if find_library(f"{machine.WSL_BRIDGE}*"):
            yield f"usr/lib/{machine.WSL_BRIDGE}", ""


def _device(name: str) -> Files:
    if (code := device_error(name)) != errno.ENOENT:
        yield name, _refusal(code) if code else ""


def _numbers(name: str) -> Files:
    with contextlib.suppress(OSError):
        if re.fullmatch(r"[\d.,-]+", text := read(name)):
            yield name, f"{text}\n"


def _refusal(code: int | None) -> str:
    return f"{errno.errorcode.get(code or 0, 'EIO')}\n"
