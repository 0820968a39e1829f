import json
import os
import sys
import sysconfig

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import ROOT, run_cli, run_command, run_python


def test_json_has_the_documented_keys(site):
    site.declare("patch(upstream='https://example.com/1')")
    document = json.loads(site.cli("status", "--json").stdout)
    assert list(document) == ["version", "auto_activation", "platform", "patches"]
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
    lines = run_cli("status", path=[rocm_torch], COLUMNS=None, PYTHONIOENCODING=encoding).stdout.splitlines()
    assert max(map(len, lines)) <= 80 and "automatic activation is on" in lines[0]
    assert {patch.id for patch in PATCHES} <= {line.replace("|", " ").split()[0] for line in lines if line.strip(" |")}


def test_it_says_why_activation_is_off():
    assert "off: HF_ROCM_PATCHES is set to no" in run_cli("status", HF_ROCM_PATCHES="no").stdout
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    without_site = [sys.executable, "-S", "-m", "hf_rocm_patches", "status"]
    assert "off: Python was started with -S" in run_command(without_site, PYTHONPATH=path).stdout
    assert json.loads(run_command([*without_site, "--json"], PYTHONPATH=path).stdout)["auto_activation"] is False


@pytest.mark.parametrize("arguments", [[], ["stats"], ["status", "extra"]])
def test_wrong_usage_exits_with_2(arguments):
    assert run_cli(*arguments, check=False).returncode == 2
