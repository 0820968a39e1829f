"""`doctor`, and the GPUs in `status`, as users run them. The torch here fails whoever imports it."""

import json
import os
import socket
import sys

import pytest

from hf_rocm_patches.doctor import diagnose
from hf_rocm_patches.problems import Setup
from hf_rocm_patches.testing.sysfs import write_machine
from tests.support.interpreters import ROOT, run_cli, run_command
from tests.support.machines import MACHINES, TWO_SOCKETS, spelled_out, write_files, write_torch


@pytest.fixture
def run(sysroot, tmp_path):
    site = write_torch(tmp_path / "site", hip="6.4.43484")

    def run(*arguments, **variables):
        variables = {"HF_ROCM_PATCHES_SYSROOT": sysroot.root} | spelled_out(variables)
        return run_cli(*arguments, path=[site], check=False, **variables)

    return run


def findings(result):
    return json.loads(result.stdout)["findings"]


def words(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", MACHINES)
def test_a_healthy_machine_has_no_finding(sysroot, tmp_path, name):
    sysroot.unpack(name)
    site = write_torch(tmp_path / "site", "2.10.0+rocm7.2", hip="7.2.26015")  # Older ones are not healthy on gfx1151.
    result = run_cli("doctor", "--json", path=[site], check=False, HF_ROCM_PATCHES_SYSROOT=sysroot.root)
    assert (findings(result), result.returncode) == ([], 0)


def test_no_kfd_folder_is_unknown_and_no_problem(run):
    result = run("doctor")
    assert result.returncode == 0
    assert {"No problem found.", "AMD GPUs: unknown"} <= set(words(result))
    assert json.loads(run("status", "--json").stdout)["platform"]["gpus"] is None


def test_prints_what_each_gpu_can_do(sysroot, run):
    sysroot.make("gfx942", "gfx942", "gfx90a", "gfx1250", "gfx803", "gfx1032", "gfx90a")
    sysroot.edit_node(2, "location_id 4352", "location_id 4097")
    assert words(run("doctor", OVERRIDE_6="10.3.0", OVERRIDE_7="9.4.2"))[-6:] == [
        "0-1 gfx942 (CDNA3) 0000:10:00.0 0 fnuz no yes yes",
        "2 gfx90a (CDNA2) 0000:12:00.0 0 no no no no",
        "3 gfx1250 (CDNA5) 0000:13:00.0 0 OCP yes unknown no",
        "4 gfx803 0000:14:00.0 0 unknown unknown unknown unknown",
        "5 gfx1032 as gfx1030 0000:15:00.0 0 no no no no",
        "6 gfx90a as gfx942 0000:16:00.0 0 unknown unknown unknown unknown",
    ]


def test_status_shows_the_visible_gpus_in_order(sysroot, run):
    sysroot.make("gfx90a", "gfx942", sockets=TWO_SOCKETS)
    assert json.loads(run("status", "--json", HIP="1,0").stdout)["platform"]["gpus"] == [
        {"arch": "gfx942", "pci": "0000:11:00.0", "numa_node": 1},
        {"arch": "gfx90a", "pci": "0000:10:00.0", "numa_node": 0},
    ]
    assert "0 gfx942 (CDNA3) 0000:11:00.0 1" in words(run("status", HIP="1,0"))


def test_problems_are_sorted_and_fail(sysroot, run):
    sysroot.make("gfx1100", "gfx1036")
    result = run("doctor", "--json", HIP="0,1,2", OVERRIDE="12.0.0", HF_ROCM_PATCHES="off")
    assert result.returncode == 1
    assert [(finding["id"], finding["severity"]) for finding in findings(result)] == [
        ("gfx-override", "error"),
        ("integrated-gpu", "warning"),
        ("visible-devices", "warning"),
        ("activation", "warning"),
    ]
    assert list(findings(result)[-1]) == ["id", "severity", "message", "remedy", "command"]
    assert findings(result)[-1]["remedy"] == "unset HF_ROCM_PATCHES"


@pytest.mark.parametrize(
    ("arguments", "variables", "verdict", "status"),
    [
        (("--expect-gpus", "2"), {}, "ok", 0),
        (("--expect-gpus", "1"), {}, "error", 1),
        (("--expect-gpus", "2", "--fail-on", "error"), {"ROCR": "1"}, "error", 1),
        (("--fail-on", "error"), {"HF_ROCM_PATCHES": "0"}, "warning", 0),
        (("--fail-on", "warning"), {"HF_ROCM_PATCHES": "0"}, "warning", 1),
    ],
)
def test_go_or_no_go(sysroot, run, arguments, variables, verdict, status):
    sysroot.make("gfx942", "gfx942")
    result = run("doctor", "--json", *arguments, **variables)
    document = json.loads(result.stdout)
    assert (document["verdict"], result.returncode, document["host"]) == (verdict, status, socket.gethostname())
    assert [gpu["arch"] for gpu in document["gpus"]] == ["gfx942"] * (1 if "ROCR" in variables else 2)


def test_a_node_without_a_driver_has_not_the_gpus_that_are_expected(run):
    result = run("doctor", "--expect-gpus", "8")
    assert result.returncode == 1 and words(result)[-1] == f"{socket.gethostname()}: error"
    assert "error: gpu-count: The number of GPUs visible is 0, not 8 as expected." in words(result)


def test_the_sbatch_example_names_the_bad_hosts(sysroot, tmp_path):
    """The stand-in for srun runs its command once for each node, of which the second has lost a GPU."""
    for node, count in (("n1", 8), ("n2", 7)):
        write_machine(tmp_path / node, ["gfx942"] * count, ("0-3",))
    srun = f"""#!/bin/bash
        while [[ $1 == -* ]]; do shift; done
        for node in n1 n2; do SLURMD_NODENAME=$node HF_ROCM_PATCHES_SYSROOT={tmp_path}/$node "$@"; done"""
    # The probes have their own tests.
    python = f'#!/bin/bash\nset -- "${{@/--probe/--json}}"; exec {sys.executable} "${{@/--quick/--json}}"'
    write_files(tmp_path / "bin", {"srun": srun, "python": python})
    for program in (tmp_path / "bin").iterdir():
        program.chmod(0o755)
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "SLURM_JOB_ID": 7, "SLURM_GPUS_ON_NODE": 8}
    site = write_torch(tmp_path / "site", hip="6.4.43484")
    result = run_command(
        ["bash", ROOT / "examples/checked_job.sbatch"], cwd=tmp_path, path=[site], check=False, **variables
    )
    assert result.returncode == 1 and "--exclude=n2\n" in result.stderr


def test_a_check_that_raises_is_a_finding_and_the_others_go_on(sysroot, wheels, monkeypatch):
    sysroot.make("gfx1100").export(HIP="5")
    wheels.torch()
    monkeypatch.setattr("hf_rocm_patches.problems.kernels.built_architectures", lambda: 1 / 0)
    messages = {finding.id: finding.message for finding in diagnose(Setup.here())}
    assert "no-kernels" in messages["check-failed"] and "ZeroDivisionError" in messages["check-failed"]
    assert "visible-devices" in messages


@pytest.mark.parametrize("name", ["torchvision", "accelerate"])
def test_metadata_that_is_not_utf_8_is_still_read(sysroot, run, tmp_path, name):
    sysroot.make("gfx942")
    (tmp_path / f"site/{name}-0.dist-info").mkdir()
    (tmp_path / f"site/{name}-0.dist-info/METADATA").write_bytes(b"Author: Ren\xe9\nVersion: 0.1.0\n")
    [finding] = findings(run("doctor", "--json", "--report", tmp_path / "report.md"))
    assert f"{name} 0.1.0" in finding["message"]


def test_in_a_notebook_the_remedy_is_for_a_cell(sysroot, run):
    sysroot.make("gfx1100")
    assert "import os; os.environ['HIP_VISIBLE_DEVICES'] = '0'" in words(run("doctor", HIP="5", JPY_PARENT_PID="1"))


def test_a_variable_is_printed_as_text(sysroot, run):
    sysroot.make("gfx1100")
    result = run("doctor", HIP="[red]\x1b[2J\udcff")
    assert r"HIP_VISIBLE_DEVICES='[red]\x1b[2J\udcff' selects no GPU" in result.stdout
    assert "\n    export HIP_VISIBLE_DEVICES=0\n" in result.stdout


@pytest.mark.parametrize(("release", "remedy"), [("99.0.0", "python -m hf_rocm_patches verify "), ("1.0.0", ">=1.6.0")])
def test_an_untested_library(sysroot, run, tmp_path, release, remedy):
    sysroot.make("gfx942")
    (tmp_path / "site/accelerate-0.dist-info").mkdir()
    (tmp_path / "site/accelerate-0.dist-info/METADATA").write_text(f"Name: accelerate\nVersion: {release}\n")
    [finding] = findings(run("doctor", "--json"))
    assert finding["id"] == "activation"
    assert f"accelerate {release}" in finding["message"]
    assert remedy in finding["remedy"]


def test_a_capture_is_judged_like_its_node_and_never_overwritten(sysroot, run, tmp_path):
    sysroot.make("gfx942").write({"dev/kfd": "EACCES"})
    folder = tmp_path / "new" / "capture"
    on_node = findings(run("doctor", "--capture", folder, "--json"))
    assert [finding["id"] for finding in on_node] == ["device-access"]
    assert findings(run("doctor", "--json", HF_ROCM_PATCHES_SYSROOT=folder)) == on_node
    again = run("doctor", "--capture", folder)
    assert again.returncode == 2
    assert "the folder is not empty" in again.stderr


def test_a_capture_from_before_the_later_checks_says_nothing_of_them(sysroot, run):
    sysroot.make("gfx90a", "gfx90a")  # Release 0.1.0 wrote these files and no others.
    result = run("doctor", "--json", HOME="/dev/null", SLURM_JOB_NUM_NODES="4")
    assert (findings(result), result.returncode) == ([], 0)


def test_an_empty_capture_says_so(run, tmp_path):
    result = run("doctor", "--capture", tmp_path / "capture")
    assert result.returncode == 0
    assert "the capture is empty" in result.stdout
