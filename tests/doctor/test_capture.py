import pytest

from hf_rocm_patches.hardware import locality_of
from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.hardware.topology import NODES, read_topology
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
