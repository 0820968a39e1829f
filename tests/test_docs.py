"""The docs agree with the code, and their examples run."""

import re
import sys

import pytest

from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.checkout import copy_checkout
from tests.support.interpreters import ROOT, run_command
from tests.support.pinned import WITH_A_FIX, each
from tools.markdown import with_part
from tools.matrix.records import PIN_RESULTS, REPLAY_STEPS
from tools.pages import generated_parts

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("patches/*.md")])


def test_generated_parts_are_current():
    texts = {path: path.read_text() for path, _ in generated_parts()}
    stale = [
        path.name
        for (path, name), part in generated_parts().items()
        if with_part(texts[path], name, part) != texts[path]
    ]
    assert not stale, "run python -m tools.pages"


@each(PATCHES)
def test_a_patch_has_its_page_and_changelog_line(patch):
    headings = re.findall(r"^## (.*)", (ROOT / "patches" / f"{patch.id}.md").read_text(), re.MULTILINE)
    assert {"Symptom", "Cause", "Fix", "Evidence", "Retirement"} <= set(headings)
    assert patch.symptom and patch.cause
    assert f"`{patch.id}`" in (ROOT / "CHANGELOG.md").read_text()


@each(WITH_A_FIX)
def test_the_matrix_has_run_both_ends_of_the_pin(patch):
    rows, pin = PIN_RESULTS.read(patch), patch.releases
    ends = {pin.since, pin.fixed_in or pin.tested_through}
    assert ends <= {row.release for row in rows}, f"run python -m tools.matrix check {patch.id}"
    assert not any(row.disproves for row in rows)


def test_no_replayed_step_left_a_carried_patch_failing():
    outcomes = {step.outcome for step in REPLAY_STEPS.read()}
    assert "passes" in outcomes and "fails" not in outcomes


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if target.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def examples(*names):
    """`sh` and `python` blocks are run. What needs a cluster, or takes minutes, is marked `text`."""
    return [
        pytest.param(language, code, id=f"{name}-{number}")
        for name in names
        for number, (language, code) in enumerate(
            re.findall(
                r"^```(sh|python)\n(.*?)^```", (ROOT / "docs" / f"{name}.md").read_text(), re.MULTILINE | re.DOTALL
            )
        )
    ]


@pytest.mark.parametrize(
    ("language", "code"),
    examples("adding-a-problem", "clusters", "command-line", "doctor", "evidence", "writing-a-patch"),
)
def test_examples_run(tmp_path, language, code):
    program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
    result = run_command([*program, "-c", code], cwd=copy_checkout(tmp_path / "clone"), HOME=tmp_path)
    assert "Traceback" not in result.stderr
