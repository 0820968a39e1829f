import sys
from types import ModuleType

import pytest

from hf_rocm_patches.hardware import TorchBuild, is_amdsmi_available, is_rocm_available, torch_build


def test_reads_the_build_without_importing_torch(install_torch):
    install_torch("2.10.0+rocm7.1", hip="7.1.25424", rocm="7.1.0")
    assert torch_build() == TorchBuild("2.10.0+rocm7.1", hip="7.1.25424", cuda=None, rocm="7.1.0")
    assert "torch" not in sys.modules


@pytest.mark.parametrize(("version", "hip"), [("2.10.0a0+git449b176", "7.1"), ("2.9.1+rocm6.4", None)])
def test_hip_makes_a_rocm_build_and_the_suffix_does_not(install_torch, version, hip):
    install_torch(version, hip=hip)
    assert is_rocm_available() is bool(hip)


def test_an_imported_torch_wins_over_its_file(install_torch, monkeypatch):
    install_torch("2.9.1+cpu")
    imported = ModuleType("torch.version")
    vars(imported).update(__version__="2.9.1", hip="6.4")
    monkeypatch.setitem(sys.modules, "torch.version", imported)
    assert torch_build().hip == "6.4"


@pytest.mark.parametrize("stand_in", [None, ModuleType("torch")])
def test_a_blocked_or_mocked_torch_is_no_torch(monkeypatch, stand_in):
    monkeypatch.setitem(sys.modules, "torch", stand_in)
    assert torch_build() is None
    assert not is_rocm_available()


@pytest.mark.parametrize("content", [b"", b"hip = (", b"\0\xff"])
def test_a_broken_version_file_is_no_torch(install_torch, tmp_path, content):
    install_torch(hip="6.4")
    (tmp_path / "site/torch/version.py").write_bytes(content)
    assert torch_build() is None


@pytest.mark.parametrize(
    ("version", "rocm", "release", "rocm_release"),
    [
        ("2.9.1+rocm6.4", None, (2, 9), (6, 4)),
        ("2.10.0a0+git449b176", None, (2, 10), None),
        ("2.10.0.dev20251112+rocm7.1", None, (2, 10), (7, 1)),
        ("2.9.0+rocmsdk20251116", None, (2, 9), None),
        ("2.8.0+rocm7.1.0.lw.git7a520360", None, (2, 8), (7, 1)),
        ("2.13.0+rocm7.15", "10.0.0", (2, 13), (10, 0)),
    ],
)
def test_releases(version, rocm, release, rocm_release):
    build = TorchBuild(version, hip="7.15.0", cuda=None, rocm=rocm)
    assert (build.release, build.rocm_release) == (release, rocm_release)


@pytest.mark.parametrize("hip", ["6.4", None])
def test_amdsmi_counts_only_on_rocm_and_is_not_imported(install_torch, tmp_path, hip):
    install_torch(hip=hip)
    (tmp_path / "site/amdsmi.py").write_text("raise SystemExit('amdsmi was imported')")
    assert is_amdsmi_available() is bool(hip)
