"""Every reproducer fails on stock and passes patched, on the newest release of its pin that the matrix has run."""

import io

import pytest
from packaging.version import Version

from hf_rocm_patches.cli.log_search import search_log
from hf_rocm_patches.engine import Evidence
from hf_rocm_patches.patches.builtin import PATCHES
from tools.matrix.records import recorded_rows
from tools.matrix.trials import Finding, trial

# Their overlays take a gigabyte or more.
HEAVY_LIBRARIES = {"torchtitan", "unsloth"}
NEWEST_FOR_EVERY_PYTHON = {"megatron-core": Version("0.16.1")}


def sighted_in(output):
    return {sighting.patch.id for sighting in search_log(io.BytesIO(output.encode()), PATCHES)}


@pytest.mark.parametrize(
    "patch",
    [
        pytest.param(patch, id=patch.id, marks=[pytest.mark.slow] if patch.subject.name in HEAVY_LIBRARIES else [])
        for patch in PATCHES
    ],
)
def test_it_fails_with_its_symptom_and_then_passes_without(patch):
    mended = [Version(row[2]) for row in recorded_rows() if row[0] == patch.id and row[4] == Finding.MENDED.value]
    found = trial(patch, NEWEST_FOR_EVERY_PYTHON.get(patch.subject.name, max(mended)))
    assert found.finding is Finding.MENDED, "\n".join([str(found), *(run.output for run in found.runs)])
    unpatched, patched = found.runs
    if patch.log_patterns and patch.evidence is not Evidence.REPORTED:  # A reported failure cannot happen here.
        assert patch.id in sighted_in(unpatched.output)
    assert sighted_in(patched.output) == set()
    assert bool(unpatched.simulated) or patch.evidence is Evidence.REPRODUCED or patch.opt_in
