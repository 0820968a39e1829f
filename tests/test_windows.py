"""Our package without Linux's calls, modules and sysfs."""

import json
import sys

import pytest

from tests.support.interpreters import ROOT, run_python


@pytest.fixture
def on_windows(rocm_torch, tmp_path):
    def run(code, **options):
        code = f"import tests.support.like_windows\n{code}"
        return run_python(code, path=[rocm_torch, ROOT], HF_ROCM_PATCHES_SYSROOT=tmp_path, **options)

    return run


@pytest.fixture
def command_line(on_windows):
    def run(*arguments, **options):
        code = (
            f"import runpy, sys; sys.argv[1:] = {arguments!r}; runpy.run_module('hf_rocm_patches', run_name='__main__')"
        )
        result = on_windows(code, check=False, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.mark.parametrize("code", ["import fcntl", "import os; os.sched_getaffinity(0)", "from signal import SIGKILL"])
def test_the_simulation_stops_our_code_and_no_other(on_windows, code):
    result = on_windows(f"{code}\nprint('others pass')\n__name__ = 'hf_rocm_patches.new'\n{code}", check=False)
    assert (result.stdout, result.returncode) == ("others pass\n", 1)


def test_every_module_imports_and_the_public_functions_answer(on_windows):
    code = """
import importlib, pkgutil
import hf_rocm_patches as ours
from hf_rocm_patches.hardware import hip_has_started

assert (ours.is_rocm_available(), ours.is_rdna(), ours.is_cdna(), hip_has_started()) == (True, False, False, False)
for found in pkgutil.walk_packages(ours.__path__, "hf_rocm_patches."):
    try:
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
    except ModuleNotFoundError as error:  # A helper for a library that only comes as an overlay.
        assert not error.name.startswith("hf_rocm_patches"), error
print(*{status.state.value for status in ours.apply()})
ours.revert()
"""
    states = on_windows(code).stdout.split()
    assert "active" in states
    assert "failed" not in states


def test_status_says_that_the_gpus_are_unknown(command_line):
    assert command_line("status").returncode == 0
    platform = json.loads(command_line("status", "--json").stdout)["platform"]
    assert (platform["rocm"], platform["gpus"]) == (True, None)


def test_doctor_finds_no_error_in_the_lack_of_linuxs_devices(command_line):
    findings = json.loads(command_line("doctor", "--json").stdout)["findings"]
    assert [finding for finding in findings if finding["severity"] == "error"] == []


def test_explain_prints_in_a_legacy_code_page(command_line):
    result = command_line("explain", "moe-grouped-mm", PYTHONIOENCODING="cp1252")
    assert (result.returncode, "grouped_mm" in result.stdout) == (0, True)


def test_run_passes_on_the_exit_status(command_line):
    assert command_line("run", "--", sys.executable, "-c", "raise SystemExit(7)").returncode == 7


def test_verify_runs_a_reproducer(command_line):
    [result] = json.loads(command_line("verify", "accelerate-dtensor-no-distributed", "--json").stdout)["results"]
    assert (result["unpatched"], result["patched"]) == ("pass", "pass"), result
