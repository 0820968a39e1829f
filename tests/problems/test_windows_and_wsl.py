import os

import pytest

from hf_rocm_patches.cli.gpus import print_gpus
from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.hardware.products import architecture_of_product
from hf_rocm_patches.hardware.system import ADAPTERS, KERNEL_RELEASE, display_adapters
from tests.support.installations import found

CARD, INTEGRATED = "AMD Radeon RX 7900 XTX", "AMD Radeon(TM) Graphics"
WSL = {ADAPTERS: CARD, "dev/dxg": ""}
RUNTIME = "torch/lib/libhsa-runtime64.so"


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        (CARD, "gfx1100"),
        ("AMD Radeon(TM) 8060S Graphics", "gfx1151"),
        ("AMD Radeon AI PRO R9700", "gfx1201"),
        ("Radeon 780M Graphics", "gfx1103"),
        ("Radeon RX 580 Series", "gfx803"),
        ("AMD Radeon RX 5600 XT", "gfx1010"),
        ("AMD Radeon RX 6800M", None),
        ("AMD Radeon RX 7700S", "gfx1102"),
        ("NVIDIA GeForce GTX 780M", None),
        (INTEGRATED, None),
    ],
)
def test_a_name_gives_the_architecture(name, architecture):
    assert architecture_of_product(name) == architecture


@pytest.mark.parametrize(("status", "names"), [(0, [CARD, INTEGRATED]), (1, None)])
def test_powershell_is_asked_for_the_names(tmp_path, monkeypatch, status, names):
    (tmp_path / "powershell.exe").write_text(f"#!/bin/sh\nprintf '{CARD} \\r\\n{INTEGRATED}\\r\\n'; exit {status}")
    (tmp_path / "powershell.exe").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("hf_rocm_patches.hardware.system.current_system", lambda: "wsl")
    assert display_adapters() == names
    monkeypatch.setenv("HF_ROCM_PATCHES_SYSROOT", str(tmp_path))
    assert display_adapters() is None


def test_a_healthy_windows_shows_its_gpus(sysroot, wheels, capsys):
    sysroot.write({ADAPTERS: f"{CARD}\nMicrosoft Remote Display Adapter"})
    wheels.torch(kernels=["gfx1100"])
    assert found() == []
    print_gpus()
    assert capsys.readouterr().out == f"AMD GPUs: {CARD} (gfx1100)\n"


@pytest.mark.parametrize(
    ("adapters", "severity", "extra"),
    [([INTEGRATED, CARD], "error", "device-gfx1100"), ([INTEGRATED], "info", "device-all")],
)
def test_a_cpu_build_on_windows(sysroot, wheels, adapters, severity, extra):
    sysroot.write({ADAPTERS: "\n".join(adapters)})
    wheels.torch("2.9.1+cpu", hip=None)
    [finding] = found()
    assert (finding.id, finding.severity) == ("torch-build", severity)
    assert f'"torch[{extra}]==' in finding.remedy


@pytest.mark.parametrize("build", [{"cuda": "12.8"}, {}])
def test_a_ryzen_s_graphics_beside_an_nvidia_card_need_no_rocm(sysroot, install_torch, build):
    sysroot.write({ADAPTERS: "AMD Radeon 780M Graphics\nNVIDIA GeForce RTX 4070"})
    install_torch("2.9.1", **build)
    assert [finding.severity for finding in found()] == ["info"]


def test_missing_kernels_on_windows_get_no_override(sysroot, wheels):
    sysroot.write({ADAPTERS: "AMD Radeon RX 6700 XT"})
    wheels.torch(kernels=["gfx1030"])
    [finding] = found()
    assert finding.id == "torch-kernels"
    assert "HSA_OVERRIDE" not in finding.remedy


@pytest.mark.parametrize(("mask", "ids"), [("0", []), ("1", ["visible-devices"])])
def test_a_mask_beyond_the_gpus_that_windows_lists(sysroot, wheels, mask, ids):
    sysroot.write({ADAPTERS: CARD}).export(HIP=mask)
    wheels.torch()
    assert [finding.id for finding in found()] == ids


def test_masks_that_torch_refuses_are_mended_in_powershell(sysroot, wheels):
    sysroot.write({ADAPTERS: CARD}).export(HIP="0,1", ROCR="0")
    wheels.torch()
    assert found()[0].remedy.startswith("Remove-Item Env:HIP_VISIBLE_DEVICES ")


@pytest.mark.parametrize(
    ("adapter", "override", "severities"),
    [("AMD Radeon(TM) 8060S Graphics", "11.0.0", ["warning"]), (CARD, "10.3.0", ["error"]), (CARD, "11.0.0", [])],
)
def test_an_override_under_wsl(sysroot, wheels, adapter, override, severities):
    sysroot.write(WSL | {ADAPTERS: adapter}).export(OVERRIDE=override)
    wheels.torch("2.11.0+rocm7.2", hip="7.2.0")
    assert [(it.id, it.severity) for it in found()] == [("gfx-override", severity) for severity in severities]


def test_an_integrated_gpu_under_wsl_is_only_mentioned(sysroot, wheels):
    sysroot.write(WSL | {ADAPTERS: f"{CARD}\n{INTEGRATED}"})
    wheels.torch()
    assert [(it.id, it.severity) for it in found()] == [("integrated-gpu", "info")]


@pytest.mark.parametrize("integrated", [INTEGRATED, "AMD Radeon(TM) 610M"])
def test_an_integrated_gpu_on_windows(sysroot, wheels, integrated):
    sysroot.write({ADAPTERS: f"{CARD}\n{integrated}"})
    wheels.torch(kernels=["gfx1100"])
    [finding] = found()
    assert (finding.id, finding.remedy.split()[0]) == ("integrated-gpu", "$env:HIP_VISIBLE_DEVICES='1'")
    sysroot.export(HIP="1")
    assert found() == []


@pytest.mark.parametrize(
    ("files", "version", "runtime", "detection", "remedies"),
    [
        (WSL, "6.2", "/dev/kfd", None, ["python -m pip install"]),
        (WSL | {"opt/rocm/lib/libhsa-runtime64.so": "libdxcore.so"}, "6.2", "/dev/kfd", None, ["cp "]),
        (WSL, "6.2", "libdxcore.so", None, []),
        (WSL, "7.2", "librocdxg.so", None, ["Install it", "export HSA_ENABLE_DXG_DETECTION=1"]),
        (WSL | {"opt/rocm-7.2.0/lib/librocdxg.so.1": ""}, "7.2", "librocdxg.so", "1", []),
        (WSL | {"x/librocdxg.so": "", "etc/ld.so.cache": "\0/x/librocdxg.so\0"}, "7.14", "librocdxg.so", None, []),
        (WSL | {"usr/lib/librocdxg.so": ""}, "7.14", "librocdxg.so", "0", ["export HSA_ENABLE_DXG_DETECTION=1"]),
        ({ADAPTERS: CARD, KERNEL_RELEASE: "6.6.87.2-microsoft-standard-WSL2"}, "6.2", "", None, ["docker run"]),
    ],
)
def test_wsls_runtime(sysroot, wheels, tmp_path, files, version, runtime, detection, remedies):
    sysroot.write(files).export(**{"HSA_ENABLE_DXG_DETECTION": detection} if detection else {})
    wheels.torch(f"2.9.1+rocm{version}").write({RUNTIME: f"\0{runtime}\0"})
    on_node = found()
    assert [(it.id, it.severity) for it in on_node] == [("wsl-runtime", "error")] * len(remedies)
    assert all(finding.remedy.startswith(start) for finding, start in zip(on_node, remedies, strict=True))
    write_capture(tmp_path / "capture")
    sysroot.export(HF_ROCM_PATCHES_SYSROOT=str(tmp_path / "capture"))
    assert [it.message for it in found()] == [it.message for it in on_node]
