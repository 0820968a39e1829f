"""A remedy, pasted where it is meant to be."""

import os
import shutil
import stat

import pytest

from hf_rocm_patches.problems import Remedy, Setup
from hf_rocm_patches.problems.catalogue import PROBLEMS, TOPICS
from hf_rocm_patches.problems.common.setup import NOTEBOOK
from tests.support.interpreters import ROOT, run_python

CELL = Setup(signs=frozenset([NOTEBOOK]))
EVERY_PART = Remedy("Words with `backticks`.", {"A": "it's $HOME; #1"}, unset=("B",), folders=("C", "D"))


def assert_took_effect():
    assert os.environ["A"] == "it's $HOME; #1" and "B" not in os.environ and os.environ["C"] != os.environ["D"]
    assert stat.S_IMODE(os.stat(os.environ["C"]).st_mode) == 0o700


@pytest.fixture(autouse=True)
def variables(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("A", "B", "C", "D", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.mark.parametrize("shell", list(filter(shutil.which, ["sh", "bash", "zsh"])))
def test_in_a_shell(paste, shell):
    paste(EVERY_PART.to_paste(Setup()).text, shell)
    assert_took_effect()


def test_in_a_cell():
    exec(EVERY_PART.to_paste(CELL).text, {})
    assert_took_effect()


def test_a_cell_installs_into_its_kernel_and_leaves_the_rest_to_a_terminal():
    pip = Remedy(command="python -m pip uninstall -y a; python -m pip install b")
    assert pip.to_paste(CELL).text == "%pip uninstall -y a\n%pip install b"
    assert "terminal" in Remedy(command="ulimit -l unlimited").to_paste(CELL).where


def test_for_powershell():
    assert EVERY_PART._replace(folders=()).for_shell("windows") == "Remove-Item Env:B; $env:A='it''s $HOME; #1'"


@pytest.mark.parametrize("system", ["linux", "wsl", "windows"])
def test_no_command_holds_a_comment_or_a_folder_that_others_can_guess(system):
    setup = Setup(systems=frozenset([system]))
    commands = [problem.remedy_for(setup).for_shell(system) for problem in PROBLEMS.values()]
    assert [line for line in commands if "#" in line or "`" in line or "/tmp" in line] == []


def test_a_set_up_knows_the_releases_installed_only_where_the_job_ran(wheels):
    wheels.torch().add("transformers", "5.6.0")
    here = Setup.here()
    assert (str(here.torch), here.rocm, str(here.release("transformers"))) == ("2.9.1+rocm6.4", (6, 4), "5.6.0")
    assert Setup().release("transformers") is None


def test_every_file_is_a_topic_of_the_catalogue():
    files = {path.stem for path in (ROOT / "hf_rocm_patches/problems").glob("*.py")} - {"__init__", "catalogue"}
    assert len(files) == len(TOPICS) and len(PROBLEMS) == sum(map(len, TOPICS.values()))


@pytest.mark.parametrize("topic", ["kernels", "masks", "torch_build", "allocator", "rccl", "caches"])
def test_a_job_can_detect_and_cure_a_problem_without_the_catalogue(sysroot, wheels, topic):
    sysroot.make("gfx1032", "gfx1201")
    code = f"""
        import re, sys
        at_start = set(sys.modules)
        import hf_rocm_patches.hardware, packaging.version
        compile_pattern, patterns = re._compile, []
        re._compile = lambda pattern, flags: (patterns.append(pattern), compile_pattern(pattern, flags))[1]
        import hf_rocm_patches.problems.{topic} as topic
        from hf_rocm_patches.problems import Problem, Setup, Sign
        setup = Setup.here(is_the_job=True)
        for problem in vars(topic).values():
            if isinstance(problem, Problem):
                problem.findings(setup), problem.remedy_for(setup)
        assert not {{pattern for sign in Sign.declared for pattern in sign.patterns}} & set(patterns)
        print(*sys.modules.keys() - at_start)
    """
    options = {"HF_ROCM_PATCHES_SYSROOT": sysroot.root, "path": [wheels.torch().folder]}
    loaded = run_python(code, **options).stdout.split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("hf_rocm_patches.")}
    topics = {name.split(".")[2] for name in loaded if name.startswith("hf_rocm_patches.problems.")}
    assert (ours, topics) == ({"hardware", "problems"}, {"common", topic})
    assert not {"rich", "torch", "wrapt"} & set(loaded)
