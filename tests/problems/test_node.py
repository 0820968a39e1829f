"""Caches, shared memory, the IOMMU, the allocator and Slingshot."""

import os

import pytest

from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.hardware.machine import iommu_file
from hf_rocm_patches.hardware.storage import MOUNTS, Mount
from hf_rocm_patches.hardware.system import KERNEL_RELEASE
from tests.support.installations import found

PAIR = ("gfx90a", "gfx90a")
PLUGIN = {"dev/cxi0": "", "usr/lib/librccl-net.so": ""}
MONITOR = {"FI_MR_CACHE_MONITOR": "kdreg2"}


def shm(options):
    return {
        MOUNTS: f"tmpfs /dev/shm tmpfs rw,size=9g 0 0\nshm /dev/shm tmpfs {options} 0 0\nprivate:/ /home nfs rw 0 0"
    }


def iommu(mode):
    return {iommu_file(f"0000:1{index}:00.0"): mode for index in range(2)}


@pytest.mark.parametrize(
    ("gpus", "files", "variables", "expected"),
    [
        (PAIR, shm("rw,size=65536k"), {}, ["warning shared-memory"]),
        (PAIR[:1], shm("rw,size=65536k"), {}, ["info shared-memory"]),
        (PAIR, shm("rw,size=1048576k"), {}, []),
        (PAIR, shm("rw,inode64"), {}, []),
        (PAIR, iommu("DMA-FQ"), {}, ["warning iommu"]),
        (PAIR, iommu("identity"), {}, []),
        (PAIR, iommu("DMA"), {"HIP": "1"}, []),
        (PAIR, iommu("DMA") | {KERNEL_RELEASE: "5.14.21-cray_shasta_c-private"}, {}, []),
        (PAIR, {"dev/cxi0": ""}, {}, ["warning slingshot"] * 2),
        (PAIR, {"sys/class/cxi/cxi0/dev": ""}, {"SLURM_JOB_NUM_NODES": "1"}, ["info slingshot"] * 2),
        (PAIR, PLUGIN, {"FI_MR_CACHE_MONITOR": "memhooks"}, ["warning slingshot"]),
        (PAIR, PLUGIN, MONITOR, []),
        (PAIR, PLUGIN, MONITOR | {"NCCL_NET": "Socket"}, ["warning slingshot"]),
        (PAIR, PLUGIN, MONITOR | {"NCCL_NET_PLUGIN": "none"}, ["warning slingshot"]),
        (PAIR, PLUGIN, MONITOR | {"NCCL_NET_GDR_LEVEL": "PHB"}, ["info slingshot"]),
        (PAIR, {}, {"NCCL_NET_GDR_LEVEL": "PHB", "MIOPEN_USER_DB_PATH": "/dev/null/db"}, []),
        (["gfx1201"], {}, {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}, ["warning expandable-segments"]),
        (["gfx1201"], {}, {"PYTORCH_ALLOC_CONF": "expandable_segments:True", "PYTORCH_CUDA_ALLOC_CONF": "a:1"}, []),
        (["gfx942"], {}, {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}, []),
    ],
)
def test_a_node_and_its_capture(sysroot, wheels, tmp_path, gpus, files, variables, expected):
    sysroot.make(*gpus).write(files).export(**variables)
    wheels.torch()
    on_node = found()
    assert [f"{finding.severity} {finding.id}" for finding in on_node] == expected
    write_capture(tmp_path / "capture")
    sysroot.export(HF_ROCM_PATCHES_SYSROOT=str(tmp_path / "capture"))
    assert found() == on_node
    assert not any("private" in path.read_text() for path in (tmp_path / "capture").rglob("*") if path.is_file())


def test_the_iommus_remedy_says_what_it_costs(sysroot, wheels):
    sysroot.make(*PAIR).write(iommu("DMA"))
    wheels.torch()
    assert "weakens" in found()[0].remedy


def test_the_allocators_other_settings_stay(sysroot, wheels, paste):
    sysroot.make("gfx1201").export(PYTORCH_HIP_ALLOC_CONF="max_split_size_mb:512, expandable_segments: True")
    wheels.torch()
    paste(found()[0].remedy)
    assert os.environ["PYTORCH_HIP_ALLOC_CONF"] == "max_split_size_mb:512, expandable_segments:False"


@pytest.mark.parametrize(("built_for", "count"), [(6, 1), (7, 0)])
def test_a_plug_in_for_another_hip(sysroot, wheels, built_for, count):
    sysroot.make(*PAIR).write({"dev/cxi0": "", "site/librccl-net-ofi.so": f"\0libamdhip64.so.{built_for}\0"})
    sysroot.export(LD_LIBRARY_PATH=f"/nowhere:{sysroot.root}/site", **MONITOR)
    wheels.torch("2.14.0+rocm10.1.0", hip="7.16.0")
    assert ["built for HIP 6" in finding.message for finding in found("slingshot")] == [True] * count


def test_a_plug_in_that_is_named_by_its_path(sysroot, wheels, tmp_path, monkeypatch):
    sysroot.make(*PAIR).write({"dev/cxi0": "", "site/ofi.so": ""}).export(**MONITOR)
    wheels.torch()
    with monkeypatch.context() as on_node:
        on_node.setenv("NCCL_NET_PLUGIN", f"{sysroot.root}/site/ofi.so")
        write_capture(tmp_path / "capture")
    sysroot.export(HF_ROCM_PATCHES_SYSROOT=str(tmp_path / "capture"), NCCL_NET_PLUGIN="/gone/librccl-net.so")
    assert found() == []
    monkeypatch.setattr("hf_rocm_patches.hardware.machine.is_capture", lambda: False)
    assert ["no plug-in" in finding.message for finding in found()] == [True]


@pytest.fixture
def home(tmp_path, monkeypatch, install_torch):
    install_torch(hip="6.4.1")
    monkeypatch.delenv("HF_ROCM_PATCHES_SYSROOT", raising=False)
    monkeypatch.setattr("hf_rocm_patches.problems.caches.mounts", dict)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def paste_elsewhere(paste, remedy, folder):
    folder.mkdir(exist_ok=True)
    paste(f"export TMPDIR={folder}; {remedy}")


def test_a_cache_that_can_be_made_is_not_made(home):
    assert found("cache-folder") == []
    assert list(home.iterdir()) == []


def test_a_cache_that_cannot_be_made(home, monkeypatch, paste):
    (home / ".triton").write_text("a file, which not even root can make a folder in")
    monkeypatch.setenv("MIOPEN_CUSTOM_CACHE_DIR", "/dev/null/cache")
    miopen, triton = found("cache-folder")
    assert "/dev/null/cache," in miopen.message and f"{home}/.triton/cache," in triton.message
    paste_elsewhere(paste, f"{miopen.remedy}\n{triton.remedy}", home)
    assert found("cache-folder") == []
    assert os.path.isdir(os.environ["MIOPEN_CUSTOM_CACHE_DIR"])


def test_a_cache_in_which_another_user_ran_first(home, monkeypatch):
    (home / "shared/3.5.2.").mkdir(parents=True)
    monkeypatch.setenv("MIOPEN_CUSTOM_CACHE_DIR", str(home / "shared"))
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith("3.5.2."))
    assert [finding.severity for finding in found("cache-folder")] == ["warning"]


@pytest.mark.parametrize(("nodes", "severity"), [("4", "warning"), ("1", "info"), ("", "info")])
def test_a_cache_on_a_network(home, monkeypatch, paste, nodes, severity):
    mounts = {"/": Mount("ext4", ""), str(home): Mount("lustre", ""), str(home / "local"): Mount("tmpfs", "")}
    monkeypatch.setattr("hf_rocm_patches.problems.caches.mounts", lambda: mounts)
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", nodes)
    miopen, triton = found("cache-folder")
    assert miopen.severity == triton.severity == severity
    paste_elsewhere(paste, f"{miopen.remedy}\n{triton.remedy}", home / "local")
    assert found("cache-folder") == []


def test_the_opt_in_patch_is_offered_for_miopens_folders_and_settles_them(home, monkeypatch, paste):
    monkeypatch.setattr("hf_rocm_patches.problems.caches.mounts", lambda: {str(home): Mount("gpfs", "")})
    monkeypatch.setenv("HF_ROCM_PATCHES_ENABLE", "apu-no-mmap")
    paste("export " + found("cache-folder")[0].remedy.partition("to a patch, with ")[2])
    assert os.environ["HF_ROCM_PATCHES_ENABLE"] == "apu-no-mmap,miopen-cache-network"
    [finding] = found("cache-folder")
    assert "miopen" not in f"{finding.message} {finding.remedy}".replace(str(home), "").lower()

    monkeypatch.setenv("MIOPEN_USER_DB_PATH", str(home / "mine"))  # The patch leaves that alone.
    finding = found("cache-folder")[0]
    assert "mine" in finding.message and "miopen-cache-network" not in finding.remedy
