"""Go or no-go: whether this node is fit for a job."""

from collections.abc import Sequence
from typing import Literal

from hf_rocm_patches.doctor.own_problems import GPU_COUNT
from hf_rocm_patches.doctor.probes.results import START, ProbeResult
from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.hardware.machine import amd_adapters
from hf_rocm_patches.problems import Finding, Setup

Verdict = Literal["ok", "warning", "error"]


def check_count(expected: int | None, probes: Sequence[ProbeResult] = ()) -> list[Finding]:
    """Of the visible AMD GPUs, or after the probes of those that torch saw, since the runtime can drop one."""
    gpus = visible_gpus()
    count, counted = len(amd_adapters() if gpus is None else gpus), "visible"
    if probes:
        count, counted = len({it.gpu for it in probes if it.id == START} - {None}), "seen by torch"
    if expected in (None, count):
        return []
    message = f"The number of GPUs {counted} is {count}, not {expected} as expected."
    return [Finding("error", message, GPU_COUNT.usual_remedy(Setup()), id=GPU_COUNT.id)]


def verdict_of(findings: Sequence[Finding], probes: Sequence[ProbeResult]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if "error" in severities or any(probe.failed for probe in probes):
        return "error"
    return "warning" if "warning" in severities else "ok"
