import pytest

from hf_rocm_patches.cli import main
from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import run_cli

FIELDS = "cause='It forgets.', log_patterns=('toy is broken',)"


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.id)
def test_every_patch_is_explained(patch, capsys):
    assert main(["explain", patch.id.upper().replace("-", "_")]) == 0
    printed = flat(capsys.readouterr().out)
    assert f"Symptom {flat(patch.symptom)} Cause {flat(patch.cause)} Evidence {patch.evidence.value}:" in printed
    assert f"Pin {patch.subject.name} {patch.releases}" in printed and "State here" in printed
    assert f"HF_ROCM_PATCHES_DISABLE={patch.id}" in printed


@pytest.mark.parametrize(
    ("fields", "variables", "state", "advice"),
    [
        ("", {}, "ready", "Run the job again"),
        ("", {"HF_ROCM_PATCHES_DISABLE": "toy-fix"}, "disabled", "Take toy-fix out of HF_ROCM_PATCHES_DISABLE"),
        ("", {"HF_ROCM_PATCHES": "0"}, "disabled", "HF_ROCM_PATCHES is set to 0"),
        ("opt_in=True", {}, "disabled", "HF_ROCM_PATCHES_ENABLE=toy-fix"),
        ("releases=Releases('1.0')", {}, "untested", "HF_ROCM_PATCHES_ENABLE=toy-fix"),
        ("needs=ROCM", {}, "not-needed", "If the job ran with another"),
    ],
)
def test_a_log_names_the_patch_the_line_the_state_and_what_to_do(site, fields, variables, state, advice):
    site.declare(f"patch({FIELDS}, {fields})")
    result = site.cli("explain", "--log", "-", stdin="fine\n[rank3]: toy is broken\n", check=False, **variables)
    printed = flat(result.stdout)
    assert result.returncode == 1
    assert printed.startswith(f"toy-fix: Mark it Line 2 [rank3]: toy is broken Cause It forgets. State here {state}:")
    assert advice in printed.partition("What to do")[2]


def test_log_text_is_printed_as_text(site, tmp_path):
    site.declare(f"patch({FIELDS})")
    (tmp_path / "job.log").write_bytes(b"[/bold] :smile: \x1b[2Jtoy is broken \x07\x1bc\xc2\x9b\xff\n")
    result = site.cli("explain", "--log", tmp_path / "job.log", check=False, PYTHONIOENCODING="ascii")
    assert r"[/bold] :smile: toy is broken \x07\x1bc\x9b\ufffd" in result.stdout


def test_a_log_without_symptoms_is_no_problem():
    assert "No patch's symptom" in run_cli("explain", "--log", "-", stdin="all is well\n").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fsdp-load"], "did you mean 'fsdp2-load'?"),
        (["--log", "missing.log"], "cannot read 'missing.log': No such file"),
        (["--log", "."], "Is a directory"),
        ([], "ID --log is required"),
    ],
)
def test_wrong_usage(arguments, message):
    result = run_cli("explain", *arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr
