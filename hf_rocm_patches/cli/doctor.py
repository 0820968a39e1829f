"""Check the Python side of a ROCm set-up, without importing torch or starting HIP."""

import argparse
import os
import shlex
from dataclasses import asdict
from pathlib import Path

from hf_rocm_patches.cli.gpus import print_gpus
from hf_rocm_patches.cli.output import add_json_option, print_json, say
from hf_rocm_patches.diagnosis import Finding, diagnose
from hf_rocm_patches.diagnosis.capture import write_capture
from hf_rocm_patches.hardware.sysroot import SYSROOT

_STYLES = {"error": "red", "warning": "yellow", "info": None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--capture", type=Path, metavar="DIR", help=f"copy this node's GPU topology to a new folder, for {SYSROOT}"
    )
    add_json_option(parser)


def main(options: argparse.Namespace) -> int:
    if options.capture:
        try:
            found_nodes = write_capture(options.capture)
        except OSError as error:
            raise argparse.ArgumentError(None, f"cannot capture to {options.capture}: {error.strerror}") from error
        command = f"{SYSROOT}={shlex.quote(str(options.capture))} python -m hf_rocm_patches doctor"
        note = "" if found_nodes else "This machine lists no KFD nodes, so the capture is empty. "
        say(f"{note}To judge it, run:\n  {command}", stderr=options.json)
        if not options.json:
            return 0
    findings = diagnose()
    problem_found = any(finding.severity != "info" for finding in findings)
    if options.json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        _print_findings(findings)
        if not problem_found:
            say("No problem found.", style="green")
        print_gpus(abilities=True)
    return int(problem_found)


def _print_findings(findings: list[Finding]) -> None:
    if root := os.environ.get(SYSROOT):
        say(f"Judging the capture in {root}, with this shell's Python and variables.\n")
    for finding in findings:
        say(f"{finding.severity}: {finding.id}: {finding.message}", style=_STYLES[finding.severity])
        say(f"  {finding.remedy}")
