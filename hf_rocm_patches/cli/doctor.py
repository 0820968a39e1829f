"""Check a ROCm set-up without importing torch, and with --probe try its GPUs."""

import argparse
import contextlib
import os
import shlex
from dataclasses import asdict
from pathlib import Path

from hf_rocm_patches.cli.gpus import print_gpus
from hf_rocm_patches.cli.output import add_json_option, as_text, print_json, say
from hf_rocm_patches.doctor import diagnose
from hf_rocm_patches.doctor.probes import TIME_LIMIT, ProbeResult, run_probes
from hf_rocm_patches.doctor.report import report_text
from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.hardware.sysroot import SYSROOT
from hf_rocm_patches.hardware.system import is_capture
from hf_rocm_patches.problems import Finding, Setup

_STYLES = {"error": "red", "warning": "yellow", "info": None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--capture", type=Path, metavar="DIR", help=f"copy this node's GPU topology to a new folder, for {SYSROOT}"
    )
    parser.add_argument(
        "--probe", action="store_true", help="run small workloads on each GPU, and try remedies on those that fail"
    )
    parser.add_argument(
        "--time-limit",
        type=_seconds,
        default=TIME_LIMIT,
        metavar="SECONDS",
        help="per probe (default: %(default)g)",
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write Markdown for a bug report, without names, homes or tokens"
    )
    add_json_option(parser)


def main(options: argparse.Namespace) -> int:
    if options.report:
        _check_writable(options.report)
    if options.capture:
        _capture(options.capture, quiet=options.json)
        if not (options.json or options.probe or options.report):
            return 0
    findings = diagnose(setup := Setup.here())
    problem_found = any(finding.severity != "info" for finding in findings)
    if not options.json:
        _print_findings(findings, setup)
        if not problem_found and not options.probe:
            say("No problem found.", style="green")
        print_gpus(abilities=True)
    document = {"findings": [_as_json(finding, setup) for finding in findings]}
    probes = None
    if options.probe:
        so_far: list[ProbeResult] = []
        try:
            probes = _probe(options.time_limit, so_far, quiet=options.json)
        except KeyboardInterrupt:
            say("Interrupted.", stderr=True)
            _report(options, findings, so_far)  # A hang may be what it is for.
            return 130
        document["probes"] = [asdict(probe) for probe in probes]
        problem_found |= any(probe.failed for probe in probes)
    if options.json:
        print_json(document)
    _report(options, findings, probes)
    return int(problem_found)


def _report(options: argparse.Namespace, findings: list[Finding], probes: list[ProbeResult] | None) -> None:
    if options.report:
        _write(options.report, as_text(report_text(findings, probes)))
        say(f"Wrote {options.report}. Read it before you publish it.", stderr=options.json)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0, up to a day's")


def _check_writable(file: Path) -> None:
    """Before minutes of probes, and without touching an earlier report."""
    writable = os.access(file, os.W_OK) if os.path.exists(file) else os.access(f"{file.parent}/.", os.W_OK)
    if os.path.isdir(file) or not writable:
        raise argparse.ArgumentError(None, f"cannot write {file}: it is a folder, read-only, or in no folder")


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise argparse.ArgumentError(None, f"cannot write {file}: {error.strerror}") from error


def _capture(folder: Path, *, quiet: bool) -> None:
    try:
        found_anything = write_capture(folder)
    except OSError as error:
        raise argparse.ArgumentError(None, f"cannot capture to {folder}: {error.strerror}") from error
    command = f"{SYSROOT}={shlex.quote(str(folder))} python -m hf_rocm_patches doctor"
    note = "" if found_anything else "This machine lists no KFD nodes, so the capture is empty. "
    say(f"{note}To judge it, run:\n  {command}", stderr=quiet)


def _probe(time_limit: float, announced: list[ProbeResult], *, quiet: bool) -> list[ProbeResult]:
    """With `quiet`, standard output is left to JSON."""

    def announce(probe: ProbeResult) -> None:
        announced.append(probe)
        say(probe.line, style="red" if probe.failed else None, stderr=quiet)
        if probe.remedy:
            say(f"  It passed with:\n    {probe.remedy}", stderr=quiet)

    say("\nProbing this machine" + (", not the capture:" if is_capture() else ":"), stderr=quiet)
    probes = run_probes(announce, time_limit)
    failed = [probe for probe in probes if probe.failed]
    passed = sum(probe.result == "pass" for probe in probes)
    say(f"\n{passed} passed, {len(failed)} failed, {len(probes) - passed - len(failed)} skipped.", stderr=quiet)
    if any(probe.remedy is None for probe in failed):
        say("For a failure that no variable cured, give its line to `explain --log -`.", stderr=quiet)
    return probes


def _as_json(finding: Finding, setup: Setup) -> dict[str, object]:
    remedy, command = finding.remedy.in_one_line(), finding.remedy.to_paste(setup).text
    keys = {"id": finding.id, "severity": finding.severity, "message": finding.message}
    return {**keys, "remedy": remedy if command else f"# {remedy}", "command": command}


def _print_findings(findings: list[Finding], setup: Setup) -> None:
    if root := os.environ.get(SYSROOT):
        say(f"Judging the capture in {root}, with this shell's Python and variables.\n")
    for finding in findings:
        say(f"{finding.severity}: {finding.id}: {finding.message}", style=_STYLES[finding.severity])
        paste = finding.remedy.to_paste(setup)
        if paste.text and setup.in_notebook:
            say(f"  {paste.where}:")
        for line in paste.text.splitlines():
            say(f"    {line}")
        if finding.remedy.note:
            say(f"  {finding.remedy.note}")
