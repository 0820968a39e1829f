import os
import sys
import textwrap

import pytest

from hf_rocm_patches.explain.hint import hint_for
from hf_rocm_patches.explain.once_per_node import is_first_on_node
from tests.support.interpreters import run_command, run_python
from tests.support.kernels import running_kernel
from tests.support.logs import NMS, matches
from tests.support.machines import write_torch

PREFIX = "hf_rocm_patches hint: "
MESSAGE = "rocblaslt error: Could not load TensileLibrary_lazy_gfx1101.dat"
INSTALL = "from hf_rocm_patches.startup import crash_hint\ncrash_hint.install(); crash_hint.install()\n"
FAIL = f"raise RuntimeError({MESSAGE!r})\n"
REMEDY = f"{PREFIX}Run:\n    export TORCH_BLAS_PREFER_HIPBLASLT=0"


def job(code, **options):
    return run_python(INSTALL + textwrap.dedent(code), check=False, **options)


def test_the_hint_follows_an_unchanged_traceback():
    code = f"import sys\nsys.excepthook = lambda *error: (print('own hook'), sys.__excepthook__(*error))\n{FAIL}"
    hinted, off = job(code), job(code, HF_ROCM_PATCHES="0")
    assert (hinted.returncode, hinted.stdout) == (off.returncode, off.stdout) == (1, "own hook\n")
    assert off.stderr.endswith(f"{MESSAGE}\n") and hinted.stderr.startswith(off.stderr)
    cause, _, command, _, more = hinted.stderr.removeprefix(off.stderr).splitlines()
    assert "hipBLASLt" in cause and REMEDY in hinted.stderr and "explain hipblaslt-fails" in more
    assert all("=" in word for word in command.split()[1:])


@pytest.mark.parametrize("value", ["crash-hint", "fsdp2-load, Crash_Hint", "fsdp2-load crash-hint"])
def test_it_can_be_turned_off_until_the_failure(value):
    result = job(f"import os\nos.environ['HF_ROCM_PATCHES_DISABLE'] = {value!r}\n{FAIL}")
    assert result.stderr.endswith(f"{MESSAGE}\n")


def test_a_healthy_job_loads_nothing():
    code = "import atexit, sys\natexit.register(lambda: print([name for name in sys.modules if '.explain' in name]))\n"
    result = run_python(f"{code}{INSTALL}assert sys.excepthook is sys.__excepthook__")
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise ValueError('unknown')", 1),
        (f"raise SystemExit({MESSAGE!r})", 1),
        (f"try:\n    {FAIL}except RuntimeError:\n    raise KeyboardInterrupt", -2),
        (f"import code\ncode.InteractiveInterpreter().runsource({FAIL!r})", 0),
    ],
)
def test_other_endings_get_no_hint(code, status):
    result = job(code)
    assert result.returncode == status and result.stderr and PREFIX not in result.stderr


def test_an_exception_that_the_prompt_or_pytest_survived_gets_no_hint(tmp_path):
    prompt = run_command([sys.executable, "-i"], stdin=INSTALL + FAIL)
    (tmp_path / "test_it.py").write_text(f"{INSTALL}def test_it():\n    {FAIL}")
    tests = run_command([sys.executable, "-m", "pytest"], cwd=tmp_path, check=False, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert MESSAGE in prompt.stderr and "1 failed" in tests.stdout
    assert PREFIX not in prompt.stderr + tests.stdout + tests.stderr


def test_a_module_that_is_run_gets_it(tmp_path):
    (tmp_path / "train.py").write_text(INSTALL + FAIL)
    assert REMEDY in run_command([sys.executable, "-m", "train"], cwd=tmp_path, check=False).stderr


@pytest.mark.parametrize(
    "fault",
    [
        "sys.modules['hf_rocm_patches.explain'] = None",
        "atexit.register(sys.stderr.close)",
        "atexit.register(setattr, sys, 'stderr', None)",
    ],
)
def test_a_fault_in_the_hint_changes_nothing(fault):
    result = job(f"import atexit, sys\n{fault}\n{FAIL}")
    assert (result.returncode, result.stdout) == (1, "") and result.stderr.endswith(f"{MESSAGE}\n")


@pytest.mark.usefixtures("sysroot")
class TestWhatIsRecognised:
    def test_the_first_of_chained_exceptions(self):
        error = RuntimeError("No HIP GPUs are available")
        error.__cause__ = RuntimeError(MESSAGE)
        assert "hipBLASLt" in hint_for(error)[0]

    @pytest.mark.parametrize(
        ("handler", "is_hinted"),
        [("raise OSError('no matmul')", True), ("open('/no/such/file')", False), ("uuid.UUID('')", False)],
    )
    def test_a_handled_exception_only_where_its_handler_passed_it_on(self, handler, is_hinted):
        result = job(f"import uuid\ntry:\n    {FAIL}except RuntimeError:\n    {handler}")
        assert MESSAGE in result.stderr and (REMEDY in result.stderr) is is_hinted

    def test_a_cause_that_the_job_s_own_machine_rules_out_is_not_the_likely_one(self, sysroot):
        sysroot.make("gfx1100")
        assert "explain runtime-skips-gpu" in hint_for(RuntimeError("No HIP GPUs are available"))[-1]
        sysroot.export(HIP="5")
        assert "explain visible-devices-stacked" in hint_for(RuntimeError("No HIP GPUs are available"))[-1]

    @pytest.mark.parametrize("label", ["", "3: "])
    def test_a_hint_in_a_log_is_no_sign_of_the_job_s_set_up(self, label):
        error = "RuntimeError: HIP error: invalid device function"
        log = [label + line for line in (error, *hint_for(RuntimeError(f"gfx1032 {error}")), "last", NMS)]
        first, *_, last = matches(log)
        assert "=10.3.0" in log[3] and first.setup.override is None and last.sighting.line_number == len(log)

    def test_not_a_line_of_code_nor_a_warning(self):
        with pytest.raises(ValueError) as caught:
            int("No HIP GPUs are available"[:2])
        assert hint_for(caught.value) == []
        assert hint_for(UserWarning("Flash Efficient attention on Current AMD GPU is still experimental.")) == []

    def test_several_causes_fit_in_a_few_lines(self):
        cause, _, remedy, _, more = hint_for(RuntimeError("No HIP GPUs are available"))
        assert "Check: `ls -l /dev/kfd" in cause and remedy.startswith("    sudo usermod")
        assert "Other causes: visible-devices-stacked" in more


@pytest.mark.parametrize(("disabled", "is_hinted"), [("toy-fix", True), ("", False)])
def test_a_patch_is_advised_only_where_it_was_not_in_effect(site, disabled, is_hinted):
    site.declare("patch(cause='It forgets.', log_patterns=('toy is broken',))")
    code = f"{INSTALL}import toy.sub.core\nraise RuntimeError('toy is broken')"
    result = site.run(code, check=False, HF_ROCM_PATCHES_DISABLE=disabled)
    assert ("Take toy-fix out of" in result.stderr) is (PREFIX in result.stderr) is is_hinted


@pytest.fixture
def process(tmp_path, monkeypatch):
    """Whether a failed process with these variables, and the same parent as the others, gives the hint."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def speaks(**variables):
        with monkeypatch.context() as patched:
            patched.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
            return is_first_on_node(os.getpid())

    return speaks


def test_the_first_rank_to_fail_speaks_in_each_job(process):
    assert [process(LOCAL_RANK=rank) for rank in (3, 0, 1, 1, 3, 0)] == [True, False, False, True, False, False]
    assert [process(LOCAL_RANK=rank, MASTER_PORT=1) for rank in (5, 6)] == [True, False]


def test_slurm_s_tasks_share_a_step_whatever_their_parents(process, monkeypatch):
    def task(number, step):
        monkeypatch.setattr(os, "getppid", lambda: 100 + number)
        return process(SLURM_JOB_ID=7, SLURM_STEP_ID=step, SLURM_STEP_NUM_TASKS=8, SLURM_PROCID=number, RANK=number)

    assert [task(2, 0), task(3, 0), task(4, 1)] == [True, False, True]


@pytest.mark.parametrize(
    ("job", "rank"), [("PMIX_NAMESPACE", "PMIX_RANK"), ("PALS_APID", "PALS_RANKID"), ("FLUX_JOB_ID", "FLUX_TASK_RANK")]
)
def test_other_schedulers_tasks_share_a_job_too(process, monkeypatch, job, rank):
    def task(number, name):
        monkeypatch.setattr(os, "getppid", lambda: 100 + number)
        return process(**{job: name, rank: number})

    assert [task(2, "a"), task(3, "a"), task(4, "b")] == [True, False, True]


def test_under_torchrun_rank_0_may_speak_though_another_failed_just_before(process, monkeypatch):
    spoke = []
    monkeypatch.setattr("time.sleep", lambda _: spoke.append(process(TORCHELASTIC_RUN_ID="a", LOCAL_RANK=0)))
    assert not process(TORCHELASTIC_RUN_ID="a", LOCAL_RANK=2) and spoke == [True]


def test_a_job_of_one_process_always_speaks_and_writes_nothing(process, tmp_path):
    assert process() and process(SLURM_JOB_ID=7, SLURM_STEP_NUM_TASKS=1) and process()
    assert list(tmp_path.iterdir()) == []


def test_a_record_that_is_a_link_is_not_followed(process, tmp_path):
    process(LOCAL_RANK=0)
    [record] = tmp_path.iterdir()
    record.unlink()
    record.symlink_to(tmp_path / "precious")
    assert process(LOCAL_RANK=1) and not (tmp_path / "precious").exists()


def test_forked_children_and_their_parent_give_one_hint(tmp_path):
    code = f"import os\nfor _ in range(2):\n    if not os.fork():\n        break\n    os.wait()\n{FAIL}"
    result = job(code, TMPDIR=tmp_path)
    assert (result.stderr.count("Traceback"), result.stderr.count(REMEDY)) == (3, 1)


def test_it_comes_by_itself_on_a_rocm_build_only(tmp_path):
    def stderr(folder, **values):
        (write_torch(folder, **values) / "torch" / "__init__.py").write_text("from torch import version")
        code = "import torch\nraise RuntimeError('operator torchvision::nms does not exist')"
        return run_python(code, path=[folder], check=False, HF_ROCM_PATCHES_SYSROOT=tmp_path).stderr

    assert "torchvision was built for another torch" in stderr(tmp_path / "rocm", hip="6.4.1")
    assert stderr(tmp_path / "cuda", cuda="12.8").endswith("does not exist\n")


def test_torchrun_and_its_ranks_give_one_hint(tmp_path, rocm_torch):
    """With `record`, torchrun's own exception quotes the rank's."""
    script = f"""
        import torch.distributed
        from torch.distributed.elastic.multiprocessing.errors import record

        torch.distributed.init_process_group("gloo")

        @record
        def main():
            torch.distributed.barrier()
            {FAIL}
        main()
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *rendezvous, "--nproc-per-node=2", "train.py"]
    result = run_command(torchrun, path=[rocm_torch], cwd=tmp_path, check=False, TMPDIR=tmp_path)
    assert result.returncode == 1 and "ChildFailedError" in result.stderr
    assert result.stderr.count(MESSAGE) >= 3 and result.stderr.count(REMEDY) == 1


def test_it_stands_under_each_failed_cell(tmp_path):
    with running_kernel(tmp_path) as kernel:
        for source in (INSTALL + FAIL, FAIL):
            cell = kernel.run(source, may_fail=True)
            assert cell.error == f"RuntimeError: {MESSAGE}"
            assert cell.printed.count(PREFIX) == 4 and "\n    import os; os.environ['TORCH_BLAS" in cell.printed
        assert kernel.run("print(1)").printed == "1\n"
        assert kernel.run("1 / 0", may_fail=True).printed == ""
