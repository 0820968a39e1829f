"""Each problem once: its messages, how the machine shows it, its remedy, and the patches that mend it.

A topic is one file here, and imports no other, so a job can load one problem cheaply. `catalogue` loads them all.
docs/adding-a-problem.md says how to write one with the names below.
"""

from hf_rocm_patches.problems.common.messages import (
    Weight,
    always,
    generic,
    hip_error,
    off_windows,
    rocm,
    unless,
    vague,
)
from hf_rocm_patches.problems.common.problem import Finding, Problem, Severity, confirmed, documented, reported, setting
from hf_rocm_patches.problems.common.remedy import Remedy
from hf_rocm_patches.problems.common.setup import Setup, Sign

__all__ = [
    "Finding",
    "Problem",
    "Remedy",
    "Setup",
    "Severity",
    "Sign",
    "Weight",
    "always",
    "confirmed",
    "documented",
    "generic",
    "hip_error",
    "off_windows",
    "reported",
    "rocm",
    "setting",
    "unless",
    "vague",
]
