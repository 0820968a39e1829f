import bz2
import gzip
import json
import lzma

import pytest

from hf_rocm_patches.cli import main
from hf_rocm_patches.doctor import ALL_PROBLEMS
from hf_rocm_patches.doctor.probes.results import PER_GPU
from hf_rocm_patches.patches.builtin import PATCHES
from hf_rocm_patches.problems.catalogue import PROBLEMS
from tests.support.interpreters import run_cli

FIELDS = "cause='It forgets.', log_patterns=('toy is broken',)"
NO_GPU = "[rank1]: RuntimeError: No HIP GPUs are available"


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    """The exit status and the output for these logs, on a machine without GPUs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_ROCM_PATCHES_SYSROOT", str(tmp_path))

    def run(*options, **logs):
        for name, text in logs.items():
            (tmp_path / name).write_text(text)
        return main(["explain", *(["--log", *logs] if logs else []), *options]), capsys.readouterr().out

    return run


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
    assert advice in printed.partition("State here")[2]


def test_every_known_failure_is_explained(explain):
    for entry in PROBLEMS.values():
        status, printed = explain(entry.id.upper().replace("-", "_"))
        assert (
            status == 0
            and f"Cause {entry.cause}" in flat(printed)
            and f"Standing {entry.sources.standing}" in flat(printed)
        )
        assert all(text in printed for text in (*entry.wordings, *entry.sources.links))


def test_every_id_that_doctor_prints_is_explained(explain):
    findings = [problem.finding_id or problem.id for problem in ALL_PROBLEMS.values() if problem.detect]
    for name in {*findings, "check-failed", "crash-hint", "start", *PER_GPU, "all-reduce"}:
        assert explain(name)[1].startswith(f"{name}: ")
        assert json.loads(explain(name, "--json")[1])["id"] == name
    assert "weakens" in explain("iommu")[1]


def test_the_answer_starts_with_the_first_failure_which_alone_is_no_cause(explain):
    log = "step 1\nsrun: error: nid005123: task 11: Segmentation fault (core dumped)\n"
    status, printed = explain(a=log)
    assert status == 0 and printed.startswith("First failure: task 11 on nid005123 died of SIGSEGV.\nLine 2 ")
    first = {"rank": None, "host": "nid005123", "how": "signal", "file": "a", "line_number": 2}
    assert json.loads(explain("--json", a=log)[1]) == {"first_failure": first, "matches": []}


def test_an_id_that_is_near_none_gets_no_suggestion():
    result = run_cli("explain", "banana", check=False)
    assert result.returncode == 2 and result.stderr.endswith("unknown id 'banana'\n")


def test_an_id_is_described_as_json_too(explain):
    failure, patch = (json.loads(explain(name, "--json")[1]) for name in ("scratch-reclaim", "fsdp2-ties"))
    assert failure["kind"] == "known-failure" and failure["remedy"].startswith("export HSA_NO_SCRATCH_RECLAIM=1  # ")
    assert failure["sources"] == list(PROBLEMS["scratch-reclaim"].sources.links)
    assert (patch["id"], patch["kind"], patch["library"]) == ("fsdp2-ties", "patch", "accelerate")


def test_json_has_each_cause_in_each_file(explain):
    status, printed = explain("--json", a="fine\n", b=f"{NO_GPU}\n", c=f"\n{NO_GPU}\n{NO_GPU}\n")
    entry, [first, *others] = PROBLEMS["gpu-not-permitted"], json.loads(printed)["matches"]
    assert status == 1 and first == {
        "id": entry.id,
        "kind": "known-failure",
        "file": "b",
        "line_number": 1,
        "line": NO_GPU,
        "cause": entry.cause,
        "remedy": f'sudo usermod -aG render,video "$USER"  # {entry.remedy.note}',
        "command": 'sudo usermod -aG render,video "$USER"',
        "note": entry.remedy.note,
        "check": entry.check,
        "severity": "error",
    }
    assert [(match["file"], match["line_number"]) for match in others if match["id"] == entry.id] == [("c", 2)]


def test_json_tells_a_patch_from_a_known_failure(explain):
    [match] = json.loads(explain("--json", a="FSDP2 mapping failed (missing: ['a'])")[1])["matches"]
    assert (match["id"], match["kind"]) == ("fsdp2-ties", "patch")


def test_ranks_with_one_cause_are_told_once_and_rival_causes_follow(explain):
    printed = explain(a=NO_GPU, b=NO_GPU, c=NO_GPU)[1].partition("\n\n")[2]
    assert printed.count(NO_GPU) == 1 and "File        a, and 2 more\n" in printed
    assert '\nRun:\n            sudo usermod -aG render,video "$USER"\n' in printed
    assert printed.startswith("gpu-not-permitted: ") and "\nOr visible-devices-stacked: " in printed


@pytest.mark.parametrize("text", ["", "\ufeff \r\n\n"])
def test_an_empty_log_is_called_empty(explain, text):
    status, printed = explain(a=text)
    assert status == 0 and printed.startswith("a is empty.") and "No patch" not in printed
    assert json.loads(explain("--json", a=text, b="fine")[1]) == {
        "first_failure": None,
        "matches": [],
        "empty_files": ["a"],
    }
    assert json.loads(explain("--json", b="fine")[1]) == {"first_failure": None, "matches": []}


def test_a_message_without_a_sign_of_any_gpu_says_what_is_lacking(explain):
    line = "RuntimeError: operator torchvision::nms does not exist"
    status, printed = explain(a=line)
    assert status == 0 and "which GPU the job had" in printed
    assert "which GPU" not in explain(a=f"NVIDIA L4\n{line}")[1] + explain(a="fine")[1]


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
        (["no-kernel"], "did you mean 'no-kernels'?"),
        (["--log", "."], "Is a directory"),
        ([], "ID --log is required"),
    ],
)
def test_wrong_usage(arguments, message):
    result = run_cli("explain", *arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr


def test_a_locked_miopen_database_points_to_the_opt_in_patch(explain):
    _, printed = explain(log="MIOpen Error: Internal error while accessing SQLite database: locking protocol")
    assert "HF_ROCM_PATCHES_ENABLE=miopen-cache-network" in printed and PATCHES.patch("miopen-cache-network").opt_in


@pytest.mark.parametrize(("flags", "message"), [(["--log"], "is compressed"), ([], "after --log")])
@pytest.mark.parametrize("packer", [bz2, gzip, lzma])
def test_a_log_that_cannot_be_searched_so_is_not_called_healthy(tmp_path, flags, message, packer):
    (tmp_path / "job.log").write_bytes(packer.compress(b"HIP error: invalid device function"))
    result = run_cli("explain", *flags, tmp_path / "job.log", check=False)
    assert result.returncode == 2 and message in result.stderr
