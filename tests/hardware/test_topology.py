import errno
import os
import random
import shutil

import pytest

from hf_rocm_patches.hardware import Gpu, gpu_of_rank, locality_of, visible_gpus
from hf_rocm_patches.hardware.topology import NODES
from tests.support.interpreters import run_python
from tests.support.machines import spelled_out


def minors(**variables):
    return [gpu.render_minor - 128 for gpu in visible_gpus(spelled_out(variables))]


def archs(**variables):
    return [gpu.arch for gpu in visible_gpus(spelled_out(variables))]


def test_nodes_are_sorted_as_numbers(sysroot):
    sysroot.make(*["gfx942"] * 12).write({f"{NODES}/README": ""})
    assert minors() == list(range(12))


def test_a_partition_has_its_cards_address(sysroot):
    sysroot.make("gfx90a").edit_node(1, "domain 0\nlocation_id 4096", f"domain 1\nlocation_id {0xC5 << 8 | 2 << 3 | 5}")
    assert visible_gpus() == [Gpu(1, "gfx90a", "gfx90a", "0001:c5:02.0", 5, "GPU-a000000000000000", 128)]


def test_an_old_kernel_or_a_new_gpu_has_no_architecture(sysroot):
    sysroot.make("gfx90a", "gfx1300").edit_node(1, "gfx_target_version 90010\n", "")
    assert [(gpu.arch, gpu.architecture) for gpu in visible_gpus()] == [(None, None), ("gfx1300", None)]


def test_no_folder_is_unknown_but_no_gpu_is_known(sysroot):
    assert visible_gpus() is None
    sysroot.make()
    assert visible_gpus() == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"dev/dri/renderD129": None}, [0, 2]),
        ({"dev/dri/renderD129": "EPERM"}, [0, 2]),
        ({f"{NODES}/2/properties": "EPERM"}, [0, 2]),
        ({"dev/dri/renderD130": "EACCES"}, []),
        ({"dev/kfd": None}, []),
        ({"dev/kfd": "EACCES"}, []),
    ],
)
def test_a_container_renumbers_what_it_leaves(sysroot, files, expected):
    sysroot.make(*["gfx90a"] * 3).write(files)
    assert minors(ROCR="0,1") == expected


def test_real_permissions_decide_and_a_placeholder_need_not_be_writable(sysroot):
    sysroot.make("gfx90a").write({"dev/dri/renderD128": None})
    os.mkfifo(sysroot.root / "dev/dri/renderD128")  # Like a device, it is no regular file.
    (sysroot.root / "dev/kfd").chmod(0o444)
    code = """
        import encodings.ascii, os
        from hf_rocm_patches.hardware.topology import read_topology

        for mode in (0o666, 0o444):
            os.chmod("dev/dri/renderD128", mode)
            if not os.fork():
                if os.getuid() == 0:
                    os.setuid(65534)
                print(read_topology().device_errors, flush=True)
                os._exit(0)
            os.wait()
    """
    output = run_python(code, cwd=sysroot.root, HF_ROCM_PATCHES_SYSROOT=".").stdout
    assert output.splitlines() == ["{}", str({"dev/dri/renderD128": errno.EACCES})]


@pytest.mark.parametrize(
    "files",
    [
        *({f"{NODES}/1/properties": text} for text in (None, "", "EACCES", "simd_count many", "simd_count 4")),
        {f"{NODES}/7": "a file"},
        {"dev/dri/renderD128": "ENXIO"},
    ],
)
def test_an_odd_sysfs_is_unknown(sysroot, files):
    sysroot.make("gfx90a", "gfx90a").write(files)
    assert visible_gpus() is None
    assert gpu_of_rank(0) is None


def test_damage_never_raises(sysroot):
    generator, outcomes = random.Random(4), set()
    for _ in range(150):
        shutil.rmtree(sysroot.root)
        sysroot.make("gfx942", "gfx1100").write({"sys/bus/pci/devices/0000:10:00.0/numa_node": "0"})
        path = generator.choice(sorted(path for path in sysroot.root.rglob("*") if path.is_file()))
        data = path.read_bytes()
        cut = generator.randint(0, len(data))
        path.unlink()
        if generator.random() < 0.2:
            path.mkdir()
        else:
            junk = generator.choice([generator.randbytes(9), b"9" * 9, b"9" * 5000, b"-", b"\0"])
            path.write_bytes(data[:cut] + junk + generator.choice([b"", data[cut:]]))
        gpus = visible_gpus()
        outcomes.add(gpus and len([locality_of(gpu) for gpu in gpus]))
    assert {None, 2} <= outcomes


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OVERRIDE": "9.0.10"}, ["gfx90a", "gfx90a"]),
        ({"OVERRIDE": "10.1.0"}, ["gfx1010", "gfx1010"]),
        ({"OVERRIDE": "11.9.9"}, [None, None]),
        ({"OVERRIDE": "11.0.9"}, []),
        ({"OVERRIDE": "1.16.0"}, [None, None]),
        ({"OVERRIDE_0": "junk"}, ["gfx1032", "gfx1102"]),
        ({"OVERRIDE": "11.0.0", "OVERRIDE_1": "10.3.0"}, ["gfx1030", "gfx1100"]),
        ({"OVERRIDE_2": "11.0.0", "HIP": "1"}, ["gfx1100"]),
        ({"OVERRIDE_2": "10.3.0", "ROCR": "1,0"}, ["gfx1030", "gfx1032"]),
        ({"OVERRIDE_2": "", "ROCR": "0"}, []),
        *(({"OVERRIDE": value}, []) for value in ("", "11.0", "9.0.a", "gfx1100", "11.0.0 ", "11.0.0.0", "110.0.0")),
    ],
)
def test_overrides(sysroot, variables, expected):
    sysroot.make("gfx1032", "gfx1102")
    assert archs(**variables) == expected


def test_an_overrides_number_skips_hidden_nodes(sysroot):
    sysroot.make("gfx1032", "gfx1102").write({"dev/dri/renderD128": None})
    assert archs(OVERRIDE_1="11.0.0") == ["gfx1100"]


@pytest.mark.parametrize(
    ("name", "device_id", "shares"),
    [
        ("gfx942", 0x74A0, True),
        ("gfx942", 0x74A1, False),
        ("gfx942", None, None),
        ("gfx1151", 0x1586, True),
        ("gfx90c", None, True),
        ("gfx90a", None, False),
        ("gfx1300", None, None),
    ],
)
def test_which_gpus_share_the_processors_memory(sysroot, name, device_id, shares):
    sysroot.make(name).edit_node(1, "domain 0", f"domain 0\ndevice_id {device_id}" if device_id else "domain 0")
    assert visible_gpus()[0].shares_memory is shares


def test_ranks_count_round(sysroot):
    sysroot.make(*["gfx90a"] * 4).export(HIP="3,1")
    assert [gpu_of_rank(rank).render_minor - 128 for rank in (-1, 0, 1, 2, 5)] == [3, 3, 1, 3, 1]
