"""From this machine to its problems: the checks, the probes and the report."""

from hf_rocm_patches.doctor.fixing import saved_fixes_on
from hf_rocm_patches.doctor.own_problems import OWN_PROBLEMS, check_failed, with_patch
from hf_rocm_patches.problems import Finding, Setup
from hf_rocm_patches.problems.catalogue import PROBLEMS

ALL_PROBLEMS = {**PROBLEMS, **{problem.id: problem for problem in OWN_PROBLEMS}}


def diagnose(setup: Setup) -> list[Finding]:
    """Run every problem's detection. The gravest findings come first."""
    findings: list[Finding] = []
    with saved_fixes_on():
        for problem in ALL_PROBLEMS.values():
            try:
                findings += filter(None, map(with_patch, problem.findings(setup)))
            except Exception as error:  # noqa: BLE001 - one check's fault must not cost the others
                findings.append(check_failed(problem, error))
    return sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))
