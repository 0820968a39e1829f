import os
import sys

import pytest

from tests.support.interpreters import run_command, run_python
from tests.support.machines import spelled_out, sysroot
from tests.support.torch_jobs import built_torch, in_job, start

__all__ = ["built_torch", "in_job", "sysroot"]


def warnings_in(gpus, before, after):
    log = start("gpu-check sibling-chip", gpus, **before)
    os.environ.update(spelled_out(after))
    for _ in range(2):
        sys.modules["torch"].cuda.is_available()
    return log.getvalue().split("gpu-check: ")[1:]


@pytest.mark.parametrize(
    ("gpus", "before", "after", "command"),
    [
        ("gfx1101", {}, {}, "python -m pip install"),
        ("gfx1031 gfx1100", {}, {}, "export HSA_OVERRIDE_GFX_VERSION_1=10.3.0"),
        ("gfx1100", {"OVERRIDE": "10.3.0"}, {}, "unset HSA_OVERRIDE_GFX_VERSION"),
        ("gfx1100", {}, {"OVERRIDE": "10.3.0"}, "unset HSA_OVERRIDE_GFX_VERSION"),
        ("gfx1100", {"OVERRIDE": "11.0.1"}, {}, "unset HSA_OVERRIDE_GFX_VERSION"),
        ("gfx1100", {"OVERRIDE": "gfx1100"}, {}, "unset HSA_OVERRIDE_GFX_VERSION"),
        ("gfx1100", {"OVERRIDE": "11.0.9"}, {}, "unset HSA_OVERRIDE_GFX_VERSION"),
        ("gfx1201", {"OVERRIDE": "12.1.0"}, {}, "unset HSA_OVERRIDE_GFX_VERSION"),
        ("gfx90a gfx90a", {"ROCR": "1", "HIP": "1", "LOCAL_RANK": "1"}, {}, "export HIP_VISIBLE_DEVICES=0"),
        ("gfx90a gfx90a", {"ROCR": "1,9", "HIP": "1"}, {}, "export HIP_VISIBLE_DEVICES=0"),
        ("gfx90a", {}, {"CUDA": "all"}, "export CUDA_VISIBLE_DEVICES=0"),
    ],
)
def test_it_warns_once_and_the_command_stands_alone(in_job, gpus, before, after, command):
    [warning] = in_job(warnings_in, gpus, before, after)
    assert warning.splitlines()[-1].startswith(command) and "HF_ROCM_PATCHES_DISABLE=gpu-check" in warning


@pytest.mark.parametrize(
    ("gpus", "before", "after"),
    [
        ("gfx1100", {}, {}),
        ("gfx1031", {}, {}),
        ("gfx1100 gfx1036", {}, {}),
        ("gfx1100 gfx1036", {"OVERRIDE": "11.0.0"}, {}),
        ("gfx1103", {}, {"OVERRIDE": "11.0.0"}),
        ("gfx1171", {"OVERRIDE": "11.7.0"}, {}),
        ("gfx1101 gfx1100", {}, {"HIP": "1"}),
        ("gfx90a gfx90a", {"HIP": "0,9"}, {}),
        *(("gfx1101", {mask: value}, {}) for mask in ("ROCR", "HIP", "CUDA") for value in ("", "-1")),
        ("gfx1100", {"CUDA": "", "OVERRIDE": "wrong"}, {}),
        ("gfx1101", {"LOCAL_RANK": "1"}, {}),
    ],
)
def test_a_healthy_job_a_choice_of_the_cpu_and_a_node_s_other_ranks_are_silent(in_job, gpus, before, after):
    assert in_job(warnings_in, gpus, before, after) == []


def test_a_child_does_not_repeat_it_and_a_job_that_never_asks_hears_it_at_its_end(sysroot, built_torch):
    def said(code, gpu, **variables):
        result = run_python(code, path=[built_torch], HF_ROCM_PATCHES_SYSROOT=sysroot.make(gpu).root, **variables)
        return result.stderr.count("gpu-check: ")

    with_child = "import subprocess, sys, torch; subprocess.run([sys.executable, '-c', 'import torch'])"
    assert said(with_child, "gfx1100", HIP_VISIBLE_DEVICES=3) == said("import torch", "gfx1101") == 1


@pytest.mark.parametrize(("override", "warnings"), [({"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, 0), ({}, 1)])
def test_torchrun_leaves_it_to_the_script_which_may_set_an_override(sysroot, built_torch, tmp_path, override, warnings):
    (tmp_path / "job.py").write_text(
        f"import os; os.environ.update({override}); import torch; torch.cuda.device_count()"
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command += ["--local-addr=127.0.0.1", tmp_path / "job.py"]
    result = run_command(command, path=[built_torch], HF_ROCM_PATCHES_SYSROOT=sysroot.make("gfx1103").root)
    assert result.stderr.count("gpu-check: ") == warnings


def test_nor_is_it_said_at_the_end_of_a_worker_or_its_parent(sysroot, built_torch, tmp_path):
    (tmp_path / "job.py").write_text("""
import torch
if __name__ == "__main__":
    list(torch.utils.data.DataLoader([0], num_workers=1, multiprocessing_context="spawn"))
""")
    root = sysroot.make("gfx1103").root
    result = run_command([sys.executable, tmp_path / "job.py"], path=[built_torch], HF_ROCM_PATCHES_SYSROOT=root)
    assert result.stderr.count("gpu-check: ") == 0


def test_a_healthy_job_loads_no_problem(sysroot, built_torch):
    code = "import sys, torch; torch.cuda.is_available(); assert 'hf_rocm_patches.problems.kernels' not in sys.modules"
    assert not run_python(code, path=[built_torch], HF_ROCM_PATCHES_SYSROOT=sysroot.make("gfx1100").root).stderr
