"""Every reproducer fails on stock and passes patched, on the newest release of its pin that the matrix has run.

Its patched run also shows what the fixes leave changed in the objects that they are given, and in the environment.
"""

import io
import os
import re

from hf_rocm_patches.engine import ROCM, Evidence
from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import ROOT
from tests.support.pinned import WITH_A_FIX, each, newest_mended
from tools.matrix.trials import Finding, trial

# Where changing something is the fix itself: a pattern for the paths, as tests/support/watcher writes them.
MAY_CHANGE = {
    "bnb-tied-fp32": r"model\..*(_forward_(pre_)?hooks|set_output_embeddings).*",
    "conv3d-lora": r"self\..*\._conv_forward(\..*)?",
    "conv3d-patch-embedding": r"self\..*\._conv_forward(\..*)?",
    "deepspeed-bf16": r"self\.deepspeed_config\.communication_data_type",
    "deepspeed-bf16-config": r"self\.deepspeed_config\.communication_data_type",
    "fsdp2-load": r"(model|accelerator\._models)\..*",  # It loads the weights.
    "igpu-launch": r"args\.num_processes",
    "megatron-wgrad-fusion": r"self\.gradient_accumulation_fusion",
    "triton-launch-limits": r"self\..*",  # Triton's own record of the kernel.
}


def sighted_in(output, patch):
    """A reproducer fakes its ROCm build, so its output is given the sign of one that a real job's would have."""
    log = io.BytesIO(f"{'torch 2.9.1+rocm6.4' if patch.needs is ROCM else ''}\n{output}".encode())
    return {match.subject.id for match in explain_logs([("output", log)], PATCHES).matches if match.subject in PATCHES}


@each(WITH_A_FIX, installed=True, never_slow=["unsloth-gemma3-rdna"])  # The README names its bug.
def test_it_fails_with_its_symptom_and_then_passes_without(patch, monkeypatch, tmp_path):
    (changes := tmp_path / "changes").touch()
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support/watcher"), prepend=os.pathsep)
    monkeypatch.setenv("WATCHED_PATCH", patch.id)
    monkeypatch.setenv("WATCHED_CHANGES", str(changes))
    found = trial(patch, newest_mended(patch))
    assert found.finding is Finding.MENDED, "\n".join([str(found), *(run.output for run in found.runs)])
    unpatched, patched = found.runs
    if patch.log_patterns and patch.evidence is not Evidence.REPORTED:  # A reported failure cannot happen here.
        assert patch.id in sighted_in(unpatched.output, patch)
    assert sighted_in(patched.output, patch) == set()
    assert bool(unpatched.simulated) or patch.evidence is Evidence.REPRODUCED or patch.opt_in
    allowed = MAY_CHANGE.get(patch.id, "")
    assert sorted({path for path in changes.read_text().splitlines() if not re.fullmatch(allowed, path)}) == []
