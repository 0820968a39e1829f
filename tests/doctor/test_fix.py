"""`doctor --fix`, its file, and the jobs that come after it."""

import json
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hf_rocm_patches.cli import main
from hf_rocm_patches.cli.fixes import save
from hf_rocm_patches.doctor.fixing import choose_fixes
from hf_rocm_patches.doctor.probes import ProbeResult
from hf_rocm_patches.doctor.probes.remedies import variable_remedies
from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL
from hf_rocm_patches.hardware.storage import fixes_file
from hf_rocm_patches.problems.common.problem import PROBES
from hf_rocm_patches.problems.common.saved_fixes import (
    Fix,
    NewerFileError,
    can_be_saved,
    read_fixes,
    save_fixes,
    variables_to_set,
)
from tests.support.installations import found, plain_shell, wheels
from tests.support.interpreters import run_cli, run_python
from tests.support.machines import sysroot
from tests.support.torch_jobs import built_torch, in_job, start, start_hip

__all__ = ["built_torch", "in_job", "plain_shell", "sysroot", "wheels"]

COSTLY, FREE = {"NCCL_P2P_DISABLE": "1"}, {EXPERIMENTAL: "1"}
FAULT = """
import os, sys
if "probes.child" in str(sys.orig_argv):
    import torch
    real = torch.matmul
    def matmul(left, right):
        is_sound = left.dtype != torch.float64 or os.environ.get("ROCBLAS_USE_HIPBLASLT") == "0"
        return real(left, right) * (1 if is_sound else 2)
    torch.matmul = matmul
"""


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


def test_a_cure_is_saved_shown_given_to_later_jobs_and_removed(sysroot, built_torch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    machine = {"path": [tmp_path, built_torch], "HF_ROCM_PATCHES_SYSROOT": sysroot.make("gfx1201").root}

    def in_a_job(**variables):
        code = "import os, torch; print(os.environ.get('ROCBLAS_USE_HIPBLASLT'))"
        return run_python(code, **machine, **variables).stdout.strip()

    result = run_cli("doctor", "--fix", "--json", "--time-limit", 200, timeout=900, TORCHDYNAMO_DISABLE=1, **machine)
    [fix] = json.loads(result.stdout)["fixes"]
    assert (fix["probes"], fix["saved"]) == (["matmul-fp64"], True) and "ROCBLAS_USE_HIPBLASLT=0" in result.stderr
    assert json.loads(fixes_file().read_text())["format"] == 1 and fixes_file().stat().st_mode & 0o777 == 0o600
    assert "ROCBLAS_USE_HIPBLASLT=0" in run_cli("status", **machine).stdout
    [shown] = json.loads(run_cli("status", "--json", **machine).stdout)["saved_fixes"]
    assert shown["applies"] and shown["variables"] == fix["variables"]
    assert [in_a_job(), in_a_job(HF_ROCM_PATCHES=0), in_a_job(ROCBLAS_USE_HIPBLASLT=1)] == ["0", "None", "1"]
    assert "Removed" in run_cli("doctor", "--undo-fix").stdout and not fixes_file().exists()
    assert "No fixes are saved" in run_cli("doctor", "--undo-fix").stdout


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, COSTLY | FREE),
        ({"host": "another"}, FREE),
        ({"torch": "2.9.1+rocm6.4 (HIP 6.4.1)"}, {}),
        ({"architectures": ["gfx1101"]}, {}),
        ({"architectures": ["gfx1100", "gfx1201"]}, {}),
    ],
)
def test_a_fix_holds_for_the_same_gpus_and_torch_and_a_costly_one_for_its_host(sysroot, wheels, change, expected):
    sysroot.make("gfx1100", "gfx1036"), wheels.torch()
    save_fixes([Fix.found_here(variables, ["training"])._replace(**change) for variables in (COSTLY, FREE)])
    assert variables_to_set(read_fixes()) == expected


@pytest.mark.parametrize(
    ("own", "script_chooses", "calls"),
    [
        ({}, False, ["Cublas"]),
        ({}, True, ["Cublas", "Cublaslt"]),
        ({"TORCH_BLAS_PREFER_HIPBLASLT": "1"}, False, []),
        ({"TORCH_BLAS_PREFER_CUBLASLT": "1"}, False, []),
    ],
)
def test_torch_is_told_of_the_variable_that_it_reads_only_while_imported(in_job, tmp_path, own, script_chooses, calls):
    def job():
        import torch

        os.environ["XDG_CONFIG_HOME"], chosen = str(tmp_path), []
        torch._C._set_blas_preferred_backend = lambda library: chosen.append(library.name)
        start("crash-stack", "gfx1201")
        save_fixes([Fix.found_here({"TORCH_BLAS_PREFER_HIPBLASLT": "0"}, ["matmul-bf16"])])
        start("saved-fixes", "gfx1201", **own)
        os.environ.update(os.environ.copy())  # As a script does that sets the same value, too late for torch.
        torch.cuda.device_count()
        assert not chosen  # That call starts HIP.
        script_chooses and torch.backends.cuda.preferred_blas_library("cublaslt")
        start_hip(), torch.cuda.is_available()
        return chosen

    assert in_job(job) == calls


def test_each_environment_has_its_own_file(monkeypatch):
    ours = fixes_file()
    monkeypatch.setattr(sys, "prefix", "/opt/another")
    assert fixes_file() != ours


def test_a_host_replaces_its_own_fixes_and_hosts_that_save_at_once_lose_none(sysroot, monkeypatch):
    code = f"""
        import platform, os
        from hf_rocm_patches.problems.common.saved_fixes import Fix, save_fixes
        platform.node = lambda: os.environ["NODE"]
        for _ in range(20):
            save_fixes([Fix.found_here({COSTLY}, ["all-reduce"])])
    """
    root = sysroot.make("gfx90a").root
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda node: run_python(code, NODE=node, HF_ROCM_PATCHES_SYSROOT=root), "abcd"))
    monkeypatch.setattr(platform, "node", lambda: "b")
    save_fixes([])
    assert sorted(fix.host for fix in read_fixes()) == ["a", "c", "d"]


def test_a_fix_is_not_dropped_in_silence_nor_where_the_user_s_own_variable_hid_its_need(sysroot, capsys):
    save_fixes([Fix.found_here(variables, ["training"]) for variables in (COSTLY, FREE)])
    sysroot.export(**COSTLY)
    save([], quiet=False)
    assert [fix.variables for fix in read_fixes()] == [COSTLY]
    told = capsys.readouterr().out
    assert f"{EXPERIMENTAL}=1, which cured training.\n  No longer" in told and "your own NCCL_P2P_DISABLE" in told


def test_a_probe_s_cure_comes_in_the_form_for_a_notebook(sysroot, monkeypatch, capsys):
    cured = ProbeResult("all-reduce", None, "timeout", "", "export NCCL_P2P_DISABLE=1", COSTLY)
    monkeypatch.setattr("hf_rocm_patches.cli.doctor.run_probes", lambda announce, _: announce(cured) or [cured])
    sysroot.export(JPY_PARENT_PID="1")
    main(["doctor", "--probe"])
    assert "\n    import os; os.environ['NCCL_P2P_DISABLE'] = '1'\n" in capsys.readouterr().out


def test_doctor_judges_the_machine_with_the_saved_variables(sysroot, wheels):
    sysroot.make("gfx1151"), wheels.torch(kernels=["gfx1100"])
    assert found("torch-kernels")
    save_fixes([Fix.found_here({"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, ["allocation"])])
    assert not found("torch-kernels") and "HSA_OVERRIDE_GFX_VERSION" not in os.environ


def with_variables(variables):
    return lambda path: path.write_text(path.read_text().replace('"NCCL_P2P_DISABLE": "1"', variables))


DAMAGE = {
    "cut short": lambda path: path.write_text(path.read_text()[:40]),
    "not text": lambda path: path.write_bytes(b"\xff\xfe\0"),
    "another shape": lambda path: path.write_text('{"format": 1, "fixes": [[]]}'),
    "nested": lambda path: path.write_text("[" * 100_000),
    "newer": lambda path: path.write_text('{"format": 2}'),
    "another variable": with_variables('"NCCL_P2P_DISABLE": "1", "LD_PRELOAD": "evil.so"'),
    "a strange value": with_variables('"NCCL_P2P_DISABLE": "1\\u0000"'),
    "open to others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", [None, *DAMAGE])
def test_a_damaged_file_costs_one_warning_and_sets_nothing(in_job, tmp_path, damage):
    def job(harm):
        os.environ["XDG_CONFIG_HOME"] = str(tmp_path)
        start("crash-stack", "gfx1100")
        save_fixes([Fix.found_here(COSTLY, ["all-reduce"])])
        harm and harm(fixes_file())
        log = start("saved-fixes", "gfx1100")
        os.environ["A_CHANGE"] = "1"
        return start_hip().keys() & {*COSTLY, "LD_PRELOAD"}, log.getvalue().splitlines()

    names, [line] = in_job(job, DAMAGE.get(damage))
    assert (names, "--undo-fix" in line) == ((set(), True) if damage else (set(COSTLY), False))


def test_nor_does_a_child_repeat_that_warning(sysroot, built_torch):
    save_fixes([Fix.found_here(COSTLY, ["all-reduce"])])
    DAMAGE["cut short"](fixes_file())
    code = "import subprocess, sys, torch; subprocess.run([sys.executable, '-c', 'import torch'])"
    assert run_python(code, path=[built_torch]).stderr.count("saved-fixes: ") == 1


def test_saving_replaces_a_damaged_file_but_not_a_newer_one(sysroot):
    save_fixes(fixes := [Fix.found_here(COSTLY, ["all-reduce"])])
    DAMAGE["cut short"](fixes_file())
    save_fixes(fixes)
    assert read_fixes() == fixes
    DAMAGE["newer"](fixes_file())
    with pytest.raises(NewerFileError):
        save_fixes(fixes)
    assert fixes_file().read_text() == '{"format": 2}'


def test_a_file_of_format_1_opens():
    fields = {"variables": COSTLY, "probes": ["all-reduce"], "architectures": ["gfx90a"], "torch": "2.9", "host": "n1"}
    fixes_file().parent.mkdir(parents=True)
    fixes_file().write_text(json.dumps({"format": 1, "fixes": [fields]}))
    assert [fix._asdict() for fix in read_fixes()] == [fields]


def test_every_remedy_that_the_probes_try_can_be_saved(sysroot):
    remedies = {
        problem: dict(variables)
        for probe in PROBES
        for architecture in ARCHITECTURES
        for problem, variables in variable_remedies(probe, architecture).items()
    }
    # That one only undoes a variable of the user's, which would win.
    assert [problem for problem in remedies if not can_be_saved(remedies[problem])] == ["expandable-segments-corrupt"]


def results(**verdicts):
    return [ProbeResult(name.replace("_", "-"), 0, verdict, "") for name, verdict in verdicts.items()]


@pytest.mark.parametrize(
    ("gpu", "after", "variables", "why_not"),
    [
        ("gfx1101", {}, {}, None),
        ("gfx1101", {"attention_efficient": "wrong"}, {}, "with it, GPU 0: attention-efficient: wrong"),
        ("gfx1101", {"training": "crash"}, {}, "with it, GPU 0: training: crash"),
        ("gfx1101", {}, {EXPERIMENTAL: "0"}, f"your own {EXPERIMENTAL} would win"),
        ("gfx1150", {}, {}, "these kernels are reported to give wrong results on gfx1150"),
        ("gfx1152", {}, {"OVERRIDE": "11.5.0"}, "these kernels are reported to give wrong results on gfx1150"),
    ],
)
def test_experimental_attention_is_kept_only_where_nothing_speaks_against_it(
    sysroot, wheels, gpu, after, variables, why_not
):
    sysroot.make(gpu).export(**variables), wheels.torch("2.11.0+rocm7.2", hip="7.2.0")
    others = {"attention_efficient": "skip", "training": "pass", "matmul_fp8": "error"}
    before = [ProbeResult("attention-flash", 0, "skip", "", cure=FREE), *results(**others)]
    [choice] = choose_fixes(before, lambda tried: results(attention_flash="pass", **others | after) * (tried == FREE))
    assert choice.fix.variables == FREE and str(choice.why_not_saved).startswith(str(why_not))


@pytest.mark.parametrize(
    ("probe", "gpus", "graphics", "is_saved"),
    [
        ("training", [0], "pass", True),
        ("training", [0, 2], "pass", True),
        ("training", [2], "pass", False),
        ("all-reduce", [None], "pass", False),
        ("all-reduce", [None], "crash", True),
    ],
)
def test_the_cards_do_not_pay_for_a_ryzen_s_own_graphics(sysroot, probe, gpus, graphics, is_saved):
    sysroot.make("gfx1100", "gfx1100", "gfx1103")
    cured = [ProbeResult(probe, gpu, "wrong", "", cure=COSTLY) for gpu in gpus]
    [choice] = choose_fixes([ProbeResult("allocation", 2, graphics, ""), *cured], lambda _: [])
    assert (choice.why_not_saved is None) == is_saved


@pytest.mark.parametrize(("second_cure", "status"), [(COSTLY, 0), (None, 1)])
def test_a_gpu_that_a_fix_has_brought_to_life_is_probed_with_it(sysroot, monkeypatch, capsys, second_cure, status):
    first_cure = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}

    def probe(variables, *_):
        given = (os.environ | variables).items()
        if not first_cure.items() <= given:
            return [ProbeResult("allocation", 0, "crash", "", cure=first_cure), *results(training="skip")]
        if COSTLY.items() <= given:
            return results(allocation="pass", training="pass")
        return [*results(allocation="pass"), ProbeResult("training", 0, "wrong", "", cure=second_cure)]

    monkeypatch.setattr("hf_rocm_patches.cli.doctor.diagnose", lambda _: [])
    monkeypatch.setattr("hf_rocm_patches.cli.doctor.run_probes", lambda *_: probe({}))
    monkeypatch.setattr("hf_rocm_patches.cli.doctor.rerun_probes", probe)
    sysroot.make("gfx1151")
    assert main(["doctor", "--fix", "--json"]) == status
    assert [it["result"] for it in json.loads(capsys.readouterr().out)["probes"]] == ["crash", "wrong"]
    assert variables_to_set(read_fixes()) == first_cure | (second_cure or {})
