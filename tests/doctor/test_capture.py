import os
from pathlib import Path

import pytest

from hf_rocm_patches.hardware import locality_of
from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.hardware.storage import MOUNTS
from hf_rocm_patches.hardware.system import ADAPTERS, KERNEL_RELEASE
from hf_rocm_patches.hardware.topology import NODES, read_topology
from tests.support.installations import found
from tests.support.machines import MACHINES, TWO_SOCKETS


def description():
    topology = read_topology()
    return topology and (topology, [locality_of(gpu) for gpu in topology.gpus])


def assert_capture_is_faithful(sysroot, folder):
    original = description()
    write_capture(folder)
    sysroot.export(HF_ROCM_PATCHES_SYSROOT=str(folder))
    assert description() == original


@pytest.mark.parametrize("name", MACHINES)
def test_a_real_machine_survives(sysroot, tmp_path, name):
    sysroot.unpack(name)
    assert_capture_is_faithful(sysroot, tmp_path / "capture")


@pytest.mark.parametrize(
    "files",
    [
        {"dev/kfd": "EACCES", "dev/dri/renderD128": None, "dev/dri/renderD129": "EPERM"},
        {f"{NODES}/2/properties": "EPERM", "dev/kfd": None},
        {f"{NODES}/2/properties": None},
        {f"{NODES}/2/properties": "junk"},
        {"dev/dri/renderD128": "ENXIO"},
        {"sys/bus/pci/devices/0000:10:00.0/numa_node": "1", "sys/bus/pci/devices/0000:11:00.0/numa_node": "-1"},
    ],
)
def test_faults_survive(sysroot, tmp_path, files):
    sysroot.make("gfx90a", "gfx90a", sockets=TWO_SOCKETS).write(files)
    assert_capture_is_faithful(sysroot, tmp_path / "capture")


def test_no_name_gets_in(sysroot, tmp_path):
    sysroot.make("gfx90a").edit_node(1, "domain 0", "domain 0\nowner private-name")
    names = (f"{NODES}/1/name", "dev/kfd", "dev/private-name", "sys/bus/pci/devices/0000:10:00.0/local_cpulist")
    sysroot.write(dict.fromkeys(names, "private-name"))
    assert write_capture(tmp_path / "capture")
    for path in (tmp_path / "capture").rglob("*"):
        assert "private" not in path.name + (path.read_text() if path.is_file() else "")


def fill_sparsely(path):
    with open(path, "wb") as file:
        file.truncate(1 << 36)


@pytest.mark.parametrize(
    "spoil",
    [
        os.mkfifo,
        os.mkdir,
        fill_sparsely,
        lambda path: path.symlink_to("/dev/zero"),
        lambda path: path.symlink_to(path),
        lambda path: path.write_bytes(b"\xff\0" * 99),
        lambda path: path.write_text("0-99999," * 8000 + "1"),
        lambda path: path.write_text("9" * 5000),
        lambda path: path.write_text(f"simd_count {'9' * 5000}\nshm /dev/shm tmpfs size={'9' * 5000}k 0 0"),
    ],
)
def test_no_file_of_a_capture_can_hang_or_crash_doctor(sysroot, wheels, tmp_path, spoil):
    wheels.torch()
    others = (MOUNTS, KERNEL_RELEASE, ADAPTERS, "dev/cxi0", "usr/lib/librccl-net.so", "etc/ld.so.cache")
    of_gpu = (f"sys/bus/pci/devices/0000:10:00.0/{name}" for name in ("local_cpulist", "numa_node", "iommu_group/type"))
    sysroot.make("gfx90a", "gfx90a").write(dict.fromkeys([*others, *of_gpu], ""))
    files = set(filter(Path.is_file, sysroot.root.rglob("*")))
    of_driver = {path for path in files if "kfd" in path.parts or "dri" in path.parts}
    for group, is_known in ((files - of_driver, True), (of_driver, False)):
        for path in group:
            path.unlink()
            spoil(path)
        assert "error" not in [finding.severity for finding in found()]
        assert bool(description()) is is_known
        write_capture(tmp_path / f"copy-{is_known}")
