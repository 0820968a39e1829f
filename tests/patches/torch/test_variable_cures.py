"""`sibling-chip`, `rdna4-allocator` and `gfx90a-scratch`: what the runtime finds in its environment as it starts."""

import json
import os
import sys
import threading
from unittest import mock

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.torch._cures import Cure
from hf_rocm_patches.testing import fake_rocm_build, fake_sysfs
from tests.support.interpreters import run_cli, run_python
from tests.support.machines import spelled_out, sysroot
from tests.support.torch_jobs import built_torch, in_job, start, start_hip

__all__ = ["built_torch", "in_job", "sysroot"]

OVERRIDE, SCRATCH = "HSA_OVERRIDE_GFX_VERSION", "HSA_NO_SCRATCH_RECLAIM"


@pytest.mark.parametrize(
    ("gpus", "before", "after", "override"),
    [
        ("gfx1031", {}, {}, "10.3.0"),
        ("gfx1033", {}, {}, "10.3.0"),
        ("gfx1034 gfx1030 gfx1036", {}, {}, "10.3.0"),
        ("gfx1031 gfx1100", {"HIP": "0"}, {}, "10.3.0"),
        ("gfx1031 gfx1100", {}, {"ROCR": "0"}, "10.3.0"),
        ("gfx1031 gfx1100", {"HIP": "0"}, {"HIP": "1"}, None),
        ("gfx1031 gfx1100", {}, {}, None),
        ("gfx1031 gfx1103", {}, {}, None),
        ("gfx1032", {}, {}, None),
        ("gfx1031 gfx1032", {}, {}, None),
        ("gfx1030 gfx1036", {}, {}, None),
        ("gfx1100 gfx1036", {"HIP": "1"}, {}, None),
        ("gfx1010", {}, {}, None),
        ("gfx1031", {"HIP": ""}, {}, None),
        ("gfx1031", {"OVERRIDE": "10.3.4"}, {}, "10.3.4"),
        ("gfx1031", {"OVERRIDE": "10.3.1"}, {}, "10.3.1"),
        ("gfx1031", {}, {"OVERRIDE": "10.3.2"}, "10.3.2"),
        ("gfx1031 gfx1034", {"OVERRIDE_1": "10.3.0"}, {}, None),
    ],
)
def test_the_override_is_set_only_where_no_gpu_is_the_worse_for_it(in_job, gpus, before, after, override):
    def job():
        start("sibling-chip", gpus, **before)
        os.environ.update(spelled_out(after))
        return start_hip().get(OVERRIDE)

    assert in_job(job) == override


@pytest.mark.parametrize("change", ["an NVIDIA card", "no topology", "HIP has started"])
def test_nor_beside_an_nvidia_card_where_the_gpu_is_unknown_or_too_late(in_job, change):
    def job():
        root = fake_sysfs(["gfx1036"])
        with open(root / ("dev/nvidiactl" if "NVIDIA" in change else "dev/kfd" if "HIP" in change else "other"), "a"):
            os.environ["HF_ROCM_PATCHES_SYSROOT"] += "/dev" * ("topology" in change)
            return hf_rocm_patches.apply("sibling-chip")[0].acted, os.environ.get(OVERRIDE)

    assert in_job(job) == (False, None)


def test_nor_where_torch_does_not_say_which_kernels_it_has(sysroot, rocm_torch):
    code = f"import os, torch; assert {OVERRIDE!r} not in os.environ"
    assert not run_python(code, path=[rocm_torch], HF_ROCM_PATCHES_SYSROOT=sysroot.make("gfx1031").root).stderr


@pytest.mark.parametrize("script_sets_it", [False, True])
def test_the_override_goes_once_hip_has_read_it_unless_the_script_has_set_it_too(in_job, script_sets_it):
    def job():
        log = start("sibling-chip", "gfx1031")
        if script_sets_it:
            os.environ[OVERRIDE] = "10.3.0"
        assert start_hip()[OVERRIDE] == "10.3.0" and log.getvalue().count("sibling-chip: ") == 1
        return os.environ.get(OVERRIDE), "HF_ROCM_PATCHES_SET" in os.environ

    assert in_job(job) == ("10.3.0" if script_sets_it else None, False)


def test_a_script_s_own_value_stays_even_where_it_is_our_one_character(in_job):
    def job():
        start("gfx90a-scratch", "gfx90a gfx942", WORLD_SIZE="2", HIP="0")
        os.environ.update({SCRATCH: "1", "HIP_VISIBLE_DEVICES": "1"})
        return start_hip().get(SCRATCH)

    assert in_job(job) == "1"


def test_a_thread_that_changes_variables_meanwhile_does_not_fail_the_call(in_job):
    def job():
        import torch

        start("sibling-chip", "gfx1031")
        names = type(os.environ).__iter__
        with mock.patch.object(type(os.environ), "__iter__", lambda it: iter([*names(it), "GONE_SINCE_LISTED"])):
            torch.cuda.is_available()
        with mock.patch.dict(sys.modules, {"torch.cuda": None}):
            torch.cuda.is_available()
        return start_hip().get(OVERRIDE)

    assert in_job(job) == "10.3.0"


def test_threads_that_reach_the_gpu_together_all_find_the_variable_set(in_job):
    def job():
        first_has_set_it, second_is_looking, first_has_read_it = (threading.Event() for _ in range(3))

        def has_been_read():
            if threading.current_thread() is second:
                second_is_looking.set()
                first_has_set_it.wait(1)
            else:
                second.start()
                second_is_looking.wait(1)
            return False

        def choose():
            if threading.current_thread() is second:
                is_choosing.set()
                first_has_read_it.wait(1)
            return {SCRATCH: "1"}

        def start_runtime():
            first_has_set_it.set()
            is_choosing.wait(1)
            return os.environ.get(SCRATCH)

        cure, is_choosing = Cure(choose, has_been_read=has_been_read), threading.Event()
        second = threading.Thread(target=cure.decide)
        found = cure.before_call(start_runtime)
        first_has_read_it.set()
        second.join()
        return found

    assert in_job(job) == "1"


def test_a_child_on_another_gpu_decides_afresh_and_torch_compile_is_undisturbed(sysroot, built_torch):
    code = f"""
        import os, subprocess, sys, torch
        show = "import os, torch; print(os.environ.get({OVERRIDE!r}), flush=True)"
        exec(show)
        subprocess.run([sys.executable, "-c", show], env={{**os.environ, "HIP_VISIBLE_DEVICES": "1"}})
        step = torch.compile(lambda x: x + (2 if torch.cuda.is_available() else 1), backend="eager", fullgraph=True)
        assert step(torch.ones(1)).item() == 2
    """
    root = sysroot.make("gfx1031", "gfx1100").root
    result = run_python(code, path=[built_torch], HF_ROCM_PATCHES_SYSROOT=root, HIP_VISIBLE_DEVICES=0)
    assert result.stdout.split() == ["10.3.0", "None"] and "hf_rocm_patches" not in result.stderr


def test_so_it_is_after_a_late_apply(in_job):
    def job():
        import torch

        torch.compile(torch.neg, backend="eager")(torch.ones(1))
        start("sibling-chip gpu-check", "gfx1031")
        os.environ["SET_SINCE"] = "1"
        step = torch.compile(lambda x: x + (2 if torch.cuda.is_available() else 1), backend="eager", fullgraph=True)
        return step(torch.ones(1)).item()

    assert in_job(job) == 2


@pytest.mark.parametrize(
    ("variables", "severity"),
    [({}, "info"), ({"HF_ROCM_PATCHES": 0}, "error"), ({"HF_ROCM_PATCHES_DISABLE": "sibling-chip"}, "error")],
)
def test_doctor_knows_whether_a_job_will_be_cured(sysroot, built_torch, variables, severity):
    root = sysroot.make("gfx1031").root
    result = run_cli("doctor", "--json", path=[built_torch], check=False, HF_ROCM_PATCHES_SYSROOT=root, **variables)
    [finding] = [found for found in json.loads(result.stdout)["findings"] if found["id"] == "torch-kernels"]
    assert (finding["severity"], finding["command"]) == (severity, f"export {OVERRIDE}=10.3.0")


def test_the_hint_does_not_advise_the_override_that_the_job_had(in_job):
    def job():
        from hf_rocm_patches.explain.hint import hint_for

        start("sibling-chip", "gfx1031")
        start_hip()
        return "\n".join(hint_for(RuntimeError("HIP error: invalid device function")))

    assert "extension" in (hint := in_job(job)) and OVERRIDE not in hint


@pytest.mark.parametrize("variable", ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"])
@pytest.mark.parametrize("after_the_import", [False, True])
@pytest.mark.parametrize(
    ("gpus", "given", "kept"),
    [
        ("gfx1201", "expandable_segments:True", ""),
        ("gfx1200 gfx1036", "max_split_size_mb:64, expandable_segments : True", "max_split_size_mb:64"),
        (
            "gfx1201",
            "expandable_segments:True,roundup_power2_divisions:[256:1,>:8]",
            "roundup_power2_divisions:[256:1,>:8]",
        ),
        ("gfx1201", "expandable_segments:False", None),
        ("gfx1100", "expandable_segments:True", None),
    ],
)
def test_torch_s_allocator_reads_every_setting_but_the_one(in_job, variable, after_the_import, gpus, given, kept):
    def job():
        log = start("rdna4-allocator", gpus, **({} if after_the_import else {variable: given}))
        os.environ.setdefault(variable, given)
        start_hip()
        return sys.modules["torch"]._C._accelerator_getAllocatorSettings(), log.getvalue().count("rdna4-allocator: ")

    assert in_job(job) == ((given, 0) if kept is None else (kept, 1))


@pytest.mark.parametrize(("mask", "kept"), [("0", "max_split_size_mb:64"), ("1", None)])
def test_and_so_it_does_where_a_library_sets_them_with_a_call(in_job, mask, kept):
    given = "expandable_segments:True,max_split_size_mb:64"

    def job():
        import torch

        start("rdna4-allocator", "gfx1201 gfx1100", HIP=mask)
        seen = []
        for call in (torch.cuda.memory._set_allocator_settings, torch._C._accelerator_setAllocatorSettings):
            call(given)
            seen.append(torch._C._accelerator_getAllocatorSettings())
        return seen

    assert in_job(job) == [kept or given] * 2


def test_a_rank_or_worker_is_cured_too_without_repeating_its_parent_s_warning(sysroot, built_torch):
    child = "import os, torch; assert os.environ['PYTORCH_ALLOC_CONF'] == ''"
    code = f"import subprocess, sys, torch; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    variables = {
        "HF_ROCM_PATCHES_SYSROOT": sysroot.make("gfx1201").root,
        "PYTORCH_ALLOC_CONF": "expandable_segments:True",
    }
    assert run_python(code, path=[built_torch], **variables).stderr.count("rdna4-allocator: ") == 1


def test_revert_gives_the_user_s_value_back(in_job):
    def job():
        start("rdna4-allocator", "gfx1201", PYTORCH_ALLOC_CONF="expandable_segments:True")
        hf_rocm_patches.revert("rdna4-allocator")
        return start_hip()["PYTORCH_ALLOC_CONF"]

    assert in_job(job) == "expandable_segments:True"


@pytest.mark.parametrize(
    ("gpus", "rocm", "variables", "value"),
    [
        ("gfx90a gfx90a", "7.13.0", {"WORLD_SIZE": "2"}, "1"),
        ("gfx90a", "10.0.0", {"SLURM_NTASKS": "16"}, "1"),
        ("gfx90a", "7.14.0", {"OMPI_COMM_WORLD_SIZE": "2"}, "1"),
        ("gfx90a", "7.13.0", {"WORLD_SIZE": "1", "SLURM_NTASKS": "16"}, None),
        ("gfx90a", "7.13.0", {"SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "16"}, None),
        ("gfx90a", "7.13.0", {"ENVIRONMENT": "BATCH", "SLURM_NTASKS": "16"}, None),
        ("gfx90a", "7.13.0", {"ENVIRONMENT": "BATCH", "SLURM_STEP_NUM_TASKS": "16"}, "1"),
        ("gfx90a", "7.13.0", {}, None),
        ("gfx90a", "7.2.0", {"WORLD_SIZE": "2"}, None),
        ("gfx942", "7.13.0", {"WORLD_SIZE": "2"}, None),
        ("gfx90a gfx906", "7.13.0", {"WORLD_SIZE": "2"}, None),
        ("gfx90a", "7.13.0", {"WORLD_SIZE": "2", SCRATCH: "0"}, "0"),
    ],
)
def test_scratch_is_kept_in_a_job_of_several_ranks_on_gfx90a(in_job, gpus, rocm, variables, value):
    def job():
        fake_rocm_build(rocm=rocm)
        start("gfx90a-scratch", gpus, **variables)
        return start_hip().get(SCRATCH)

    assert in_job(job) == value


def test_also_in_a_rank_that_only_init_process_group_tells_of(in_job):
    def job():
        import torch

        start("gfx90a-scratch", "gfx90a gfx90a")
        with pytest.raises(ValueError, match="rendezvous"):
            torch.distributed.init_process_group("gloo", world_size=2, rank=0)  # It lacks MASTER_ADDR.
        return start_hip().get(SCRATCH)

    assert in_job(job) == "1"
