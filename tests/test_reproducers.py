"""Every reproducer fails on stock and passes patched, on the newest release of its pin that the matrix has run."""

import io

from hf_rocm_patches.engine import ROCM, Evidence
from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.pinned import WITH_A_FIX, each, newest_mended
from tools.matrix.trials import Finding, trial


def sighted_in(output, patch):
    """A reproducer fakes its ROCm build, so its output is given the sign of one that a real job's would have."""
    log = io.BytesIO(f"{'torch 2.9.1+rocm6.4' if patch.needs is ROCM else ''}\n{output}".encode())
    return {match.subject.id for match in explain_logs([("output", log)], PATCHES).matches if match.subject in PATCHES}


@each(WITH_A_FIX, installed=True, never_slow=["unsloth-gemma3-rdna"])  # The README names its bug.
def test_it_fails_with_its_symptom_and_then_passes_without(patch):
    found = trial(patch, newest_mended(patch))
    assert found.finding is Finding.MENDED, "\n".join([str(found), *(run.output for run in found.runs)])
    unpatched, patched = found.runs
    if patch.log_patterns and patch.evidence is not Evidence.REPORTED:  # A reported failure cannot happen here.
        assert patch.id in sighted_in(unpatched.output, patch)
    assert sighted_in(patched.output, patch) == set()
    assert bool(unpatched.simulated) or patch.evidence is Evidence.REPRODUCED or patch.opt_in
