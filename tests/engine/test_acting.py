"""What a job can learn of the patches that acted in it, and the variables that they set."""

import pytest

JOB = "from toy.sub.core import work\nassert not status().acted\nwork(), work()\nprint(status().acted)"


def declare(site, say):
    site.declare(f"patch(wraps={{'toy.sub.core:work': lambda original: {say}('toy-fix', 'did it')}})")


@pytest.mark.parametrize(("say", "acted"), [("inform", True), ("warn", True), ("warn_here", True), ("caution", False)])
@pytest.mark.parametrize("rank", [0, 3])
def test_a_patch_has_acted_once_it_has_changed_something(site, say, acted, rank):
    declare(site, say)
    assert site.run(JOB, RANK=rank).stdout == f"{acted}\n"


@pytest.mark.parametrize("level", ["info", " INFO\r"])
@pytest.mark.parametrize("set_up", ["", "import logging; logging.basicConfig(level=logging.INFO)"])
def test_the_variable_shows_each_line_once_with_the_rank_and_a_summary(site, level, set_up):
    declare(site, "inform")
    line, summary = site.run(f"{set_up}\n{JOB}", HF_ROCM_PATCHES_LOG=level, RANK=3).stderr.splitlines()
    assert line.startswith("hf_rocm_patches: rank 3: toy-fix: did it.")
    assert summary == "hf_rocm_patches: rank 3: patches that acted: toy-fix"


def test_the_summary_names_a_patch_that_something_else_has_replaced(site):
    job = "import toy.sub.core; toy.sub.core.work = lambda: 'theirs'"
    line, _ = site.run(job, HF_ROCM_PATCHES_LOG="info").stderr.splitlines()
    assert line == "hf_rocm_patches: toy-fix is overridden: something else replaced toy.sub.core:work"


def test_without_it_nothing_is_shown_and_a_wrong_value_is_named(site):
    declare(site, "inform")
    assert site.run(JOB).stderr == ""
    [warning] = site.run(JOB, HF_ROCM_PATCHES_LOG="loud").stderr.splitlines()
    assert "HF_ROCM_PATCHES_LOG takes info or warning, not 'loud'" in warning


@pytest.mark.parametrize("switch", ["0", "1"])
def test_a_python_child_gets_the_user_s_variables_and_none_of_ours(site, switch):
    show = "import os; print([os.environ.get(name) for name in ('NEW', 'CHANGED', 'UNSET', 'THEIRS')])"
    code = f"""
        import os, subprocess
        from hf_rocm_patches.engine import is_ours, set_variable, take_back
        for name, value in [("NEW", "1"), ("CHANGED", "a"), ("CHANGED", "b"), ("UNSET", None), ("THEIRS", "ours")]:
            set_variable(name, value)
        os.environ.update(THEIRS="theirs", HF_ROCM_PATCHES={switch!r})
        assert is_ours("NEW") and not is_ours("THEIRS")
        exec({show!r}), sys.stdout.flush()
        subprocess.run([sys.executable, "-c", {show!r}])
        take_back()
        exec({show!r})
        assert "HF_ROCM_PATCHES_SET" not in os.environ
    """
    here, child, after = site.run(code, CHANGED="it's x", UNSET="y").stdout.splitlines()
    assert here == str(["1", "b", None, "theirs"]) and child == after == str([None, "it's x", "y", "theirs"])


def test_a_damaged_note_costs_nothing(site):
    assert site.run("import toy", HF_ROCM_PATCHES_SET="7b2").stderr == ""
