import pytest

from hf_rocm_patches.hardware import locality_of, visible_gpus
from hf_rocm_patches.hardware.numa import parse_cpu_list
from hf_rocm_patches.hardware.topology import NODES
from tests.support.machines import TWO_SOCKETS

DEVICE, LINKS = "sys/bus/pci/devices/0000:11:00.0", f"{NODES}/3/io_links"


@pytest.mark.parametrize(
    ("files", "node", "cpus"),
    [
        ({}, 1, {4, 5, 6, 7}),
        ({f"{DEVICE}/numa_node": "0\n", f"{DEVICE}/local_cpulist": "0,2\n"}, 0, {0, 2}),
        ({f"{DEVICE}/numa_node": "0\n"}, 0, {0, 1, 2, 3}),
        ({f"{DEVICE}/numa_node": "-1\n", f"{DEVICE}/local_cpulist": "0-7\n"}, None, set()),
        ({f"{DEVICE}/numa_node": "junk"}, 1, {4, 5, 6, 7}),
        ({f"{LINKS}/1/properties": "node_to 0\nweight 9\n"}, 0, {0, 1, 2, 3}),
        ({f"{LINKS}/1/properties": "node_to 0\nweight 100\n"}, 1, {4, 5, 6, 7}),
        ({f"{LINKS}/1/properties": "node_to 2\nweight 9\n", f"{LINKS}/2/properties": "EPERM"}, 1, {4, 5, 6, 7}),
        ({f"{LINKS}/0/properties": None}, None, set()),
        ({"sys/devices/system/node/node1/cpulist": None}, 1, set()),
    ],
)
def test_locality(sysroot, files, node, cpus):
    sysroot.make("gfx90a", "gfx90a", sockets=TWO_SOCKETS).write(files)
    assert locality_of(visible_gpus()[1]) == (node, cpus)


def test_on_one_socket_a_gpu_without_a_node_is_on_it_but_near_no_cpu(sysroot):
    sysroot.make("gfx1100", "gfx1100").write({f"{DEVICE}/numa_node": "-1\n"})
    assert locality_of(visible_gpus()[1]) == (0, set())


@pytest.mark.parametrize(
    ("text", "cpus"),
    [("0-2,8,10-11", {0, 1, 2, 8, 10, 11}), *((text, set()) for text in ("", "0-", "1,x", "3-1", "0-99999999999"))],
)
def test_cpu_lists(text, cpus):
    assert parse_cpu_list(text) == cpus
