import json
import os
import sys
import sysconfig

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import ROOT, run_cli, run_command, run_python
from tests.support.machines import sysroot
from tests.support.torch_jobs import built_torch

__all__ = ["built_torch", "sysroot"]


def test_json_has_the_documented_keys(site):
    site.declare("patch(upstream='https://example.com/1')")
    document = json.loads(site.cli("status", "--json").stdout)
    assert list(document) == ["version", "auto_activation", "platform", "patches", "saved_fixes"]
    assert (document["version"], document["auto_activation"]) == (hf_rocm_patches.__version__, True)
    assert list(document["platform"]) == ["rocm", "hip", "gpus"]
    assert [patch["id"] for patch in document["patches"]] == [patch.id for patch in PATCHES] + ["toy-fix"]
    assert document["patches"][-1] == {
        "id": "toy-fix",
        "state": "ready",
        "reason": "applies on import",
        "library": "toy",
        "installed": "1.3.0",
        "since": "1.2.0",
        "fixed_in": None,
        "tested_through": "1.4.1",
        "evidence": "reproduced",
        "upstream": "https://example.com/1",
        "acted": False,
    }


def test_a_rocm_build_is_seen_without_importing_torch_or_a_library(rocm_torch):
    code = """
        import sys
        from hf_rocm_patches import _boot, cli
        libraries = set(_boot.watched)
        cli.main(["status", "--json"])
        assert not libraries & set(sys.modules)
    """
    platform = json.loads(run_python(code, path=[rocm_torch]).stdout)["platform"]
    assert (platform["rocm"], platform["hip"]) == (True, "7.1.25424")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_table_fits_80_columns_and_cuts_no_id(rocm_torch, encoding):
    lines = run_cli("status", "--all", path=[rocm_torch], COLUMNS=None, PYTHONIOENCODING=encoding).stdout.splitlines()
    assert max(map(len, lines)) <= 80 and "automatic activation is on" in lines[0]
    assert {patch.id for patch in PATCHES} <= {line.replace("|", " ").split()[0] for line in lines if line.strip(" |")}


def summary(sysroot, built_torch, gpu, *path, **variables):
    root = sysroot.make(gpu).root
    return run_cli("status", path=[built_torch, *path], check=False, HF_ROCM_PATCHES_SYSROOT=root, **variables).stdout


def test_on_one_radeon_it_fits_a_screen_and_counts_the_rest(sysroot, built_torch):
    text = summary(sysroot, built_torch, "gfx1100")
    shown = {patch.id for patch in PATCHES} & set(text.replace(",", " ").split())
    assert "No problem found." in text and len(text.splitlines()) <= 30 and {"fsdp2-load", "crash-stack"} <= shown
    assert not shown & {"tf32-instinct", "sibling-chip", "torchtitan-fp8", "peft-no-distributed"}
    assert f"{len(PATCHES) - len(shown)} others, which --all lists" in text


def test_a_patch_that_stands_down_and_a_gpu_without_kernels_are_problems(sysroot, built_torch, site):
    site.distribution("toy", "2.0")
    site.declare("patch()", "patch('elsewhere', could_act=lambda: False)")
    text = summary(sysroot, built_torch, "gfx1101", site.folder)
    assert "error: torch-kernels" in text and "toy 2.0 is newer" in text and "toy-fix" in text
    assert "No problem" not in text and "elsewhere" not in text


def test_it_says_why_activation_is_off():
    assert "off: HF_ROCM_PATCHES is set to no" in run_cli("status", HF_ROCM_PATCHES="no").stdout
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    without_site = [sys.executable, "-S", "-m", "hf_rocm_patches", "status"]
    assert "off: Python was started with -S" in run_command(without_site, PYTHONPATH=path).stdout
    assert json.loads(run_command([*without_site, "--json"], PYTHONPATH=path).stdout)["auto_activation"] is False


@pytest.mark.parametrize("arguments", [[], ["stats"], ["status", "extra"]])
def test_wrong_usage_exits_with_2(arguments):
    assert run_cli(*arguments, check=False).returncode == 2
