import sys

import pytest

from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.hardware.aotriton import aotriton_release, has_fused_attention, is_experimental, reported_wrong


@pytest.fixture
def install(install_torch, tmp_path):
    def with_header(version, aotriton=None):
        install_torch(version, hip="7.1.0")
        if aotriton:
            parts = zip(("MAJOR", "MINOR", "PATCH"), aotriton.split("."), strict=True)
            header = tmp_path / "site/torch/include/aotriton/config.h"
            header.parent.mkdir(parents=True)
            header.write_text("".join(f"#define AOTRITON_VERSION_{name} {number}u\r\n" for name, number in parts))

    return with_header


def those_that(condition):
    return " ".join(sorted(name[3:] for name, architecture in ARCHITECTURES.items() if condition(architecture)))


@pytest.mark.parametrize(
    ("version", "header", "release"),
    [
        ("2.9.1+rocm6.4", None, (0, 11, 0)),
        ("2.9.1+rocm6.4", "0.11.2", (0, 11, 2)),
        ("2.12.0+rocm10.1.0a20260811", "0.12.50", (0, 12, 50)),
        ("2.12.0+rocm10.1.0a20260811", None, None),
        ("2.9.0+rocmsdk20251116", None, None),
        ("2.30.0+rocm12.0", None, None),
    ],
)
def test_the_header_names_the_release_or_else_torchs_own_wheel_does(install, version, header, release):
    install(version, header)
    assert aotriton_release() == release


def test_a_cuda_build_has_none(install_torch):
    install_torch("2.9.1+cu128", cuda="12.8")
    assert aotriton_release() is None


@pytest.mark.parametrize(
    ("release", "experimental", "wrong"),
    [
        ("0.9.2", "1201 950", "1150"),
        ("0.10.0", "1101 1150 1151 1200", "1150"),
        ("0.11.0", "1100 1101 1102 1150 1151 1200", "1100 1150"),
        ("0.11.1", "1101 1102 1103 1150 1151 1200", "1150"),
        ("0.11.2", "1101 1102 1103 1150 1151 1152 1153 1200", "1150"),
        ("0.13.50", "1101 1102 1103 1150 1152 1153 1200", "1100 1150 1151"),
    ],
)
def test_by_release(install, release, experimental, wrong):
    install("2.9.0+rocmsdk20251116", release)
    assert (those_that(is_experimental), those_that(reported_wrong)) == (experimental, wrong)


def test_a_report_from_windows_counts_there(install, monkeypatch):
    install("2.9.0+rocmsdk20251116", "0.11.2")
    monkeypatch.setattr(sys, "platform", "win32")
    assert reported_wrong(ARCHITECTURES["gfx1151"]).endswith("aotriton/issues/210")


@pytest.mark.parametrize("release", [None, "0.14.0"])
def test_of_an_unknown_release_only_the_gpus_without_kernels_are_known(install, release):
    install("2.9.0+rocmsdk20251116", release)
    without = "1010 1011 1012 1030 1031 1032 1033 1034 1035 1036 900 906 908"
    assert those_that(lambda it: is_experimental(it) is not None) == without
    assert those_that(lambda it: not has_fused_attention(it)) == without
    assert those_that(reported_wrong) == "1100 1150 1151"
