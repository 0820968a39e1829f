"""Check a ROCm set-up without importing torch, and with --probe try its GPUs."""

import argparse
import contextlib
import functools
import os
import shlex
import socket
from collections.abc import Mapping
from pathlib import Path

from hf_rocm_patches.cli import fixes
from hf_rocm_patches.cli.gpus import gpus_as_json, print_gpus
from hf_rocm_patches.cli.output import add_json_option, as_text, print_json, say
from hf_rocm_patches.doctor import diagnose
from hf_rocm_patches.doctor.fixing import Choice, find_fixes
from hf_rocm_patches.doctor.probes import TIME_LIMIT, ProbeResult, rerun_probes, run_probes, run_quick_probes
from hf_rocm_patches.doctor.report import report_text
from hf_rocm_patches.doctor.verdict import check_count, verdict_of
from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.hardware.sysroot import SYSROOT
from hf_rocm_patches.hardware.system import is_capture
from hf_rocm_patches.problems import Finding, Remedy, Setup

_STYLES = {"error": "red", "warning": "yellow", "info": None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--capture", type=Path, metavar="DIR", help=f"copy this node's GPU topology to a new folder, for {SYSROOT}"
    )
    parser.add_argument(
        "--probe", action="store_true", help="run small workloads on each GPU, and try remedies on those that fail"
    )
    parser.add_argument(
        "--time-limit", type=_seconds, default=TIME_LIMIT, metavar="SECONDS", help="per probe (default: %(default)g)"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write Markdown for a bug report, without names, homes or tokens"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="with --probe: try all GPUs at once, briefly")
    mode.add_argument("--fix", action="store_true", help="probe, and save the variables that cure for later jobs")
    mode.add_argument("--undo-fix", action="store_true", help="remove what --fix has saved, and do nothing else")
    parser.add_argument("--expect-gpus", type=_count, metavar="N", help="any other number of visible GPUs is an error")
    parser.add_argument(
        "--fail-on",
        type=str.lower,
        choices=("warning", "error"),
        help="the least that gives exit status 1 (default: warning)",
    )
    add_json_option(parser)


def main(options: argparse.Namespace) -> int:
    if options.undo_fix:
        was_there = fixes.undo(quiet=options.json)
        if options.json:
            print_json({"removed": was_there})
        return 0
    options.probe |= options.fix
    if options.quick and not options.probe:
        raise argparse.ArgumentError(None, "--quick needs --probe")
    if options.report:
        _check_writable(options.report)
    is_gate = options.expect_gpus is not None or options.fail_on
    if options.capture:
        _capture(options.capture, quiet=options.json)
        if not (options.json or options.probe or options.report or is_gate):
            return 0
    miscount = check_count(options.expect_gpus)
    findings = miscount + diagnose(setup := Setup.here())
    if not options.json:
        if root := os.environ.get(SYSROOT):
            say(f"Judging the capture in {root}, with this shell's Python and variables.\n")
        _print_findings(findings, setup)
        if verdict_of(findings, []) == "ok" and not options.probe:
            say("No problem found.", style="green")
        print_gpus(abilities=True)
    probes: list[ProbeResult] = []
    choices: list[Choice] = []
    if options.probe:
        probe, again = functools.partial(_probe, options, probes), functools.partial(_probe_again, options)
        try:
            probes, choices = find_fixes(probe, again) if options.fix else (probe(), [])
        except KeyboardInterrupt:
            say("Interrupted.", stderr=True)
            _report(options, findings, probes)  # A hang may be what it is for.
            return 130
        if options.fix:
            fixes.save(choices, quiet=options.json)
            findings = miscount + diagnose(Setup.here())
        late = [] if miscount or is_capture() else check_count(options.expect_gpus, probes)
        findings = late + findings
        _print_findings([] if options.json else late, setup)
    saved = [choice.fix.variables for choice in choices if not choice.why_not_saved]
    verdict, host = verdict_of(findings, [it for it in probes if it.cure not in saved]), socket.gethostname()
    if options.json:
        document: dict[str, object] = {
            "host": host,
            "verdict": verdict,
            "gpus": gpus_as_json(),
            "findings": [_as_json(it, setup) for it in findings],
        }
        document |= {"probes": [it.as_json() for it in probes]} if options.probe else {}
        print_json(document | ({"fixes": [choice.as_json() for choice in choices]} if options.fix else {}))
    _report(options, findings, probes if options.probe else None)
    if is_gate and not options.json:
        say(f"{host}: {verdict}", style=_STYLES.get(verdict))
    return int(verdict in ("error", options.fail_on or "warning"))


def _report(options: argparse.Namespace, findings: list[Finding], probes: list[ProbeResult] | None) -> None:
    if options.report:
        try:
            options.report.write_text(as_text(report_text(findings, probes)), encoding="utf-8")
        except OSError as error:
            raise argparse.ArgumentError(None, f"cannot write {options.report}: {error.strerror}") from error
        say(f"Wrote {options.report}. Read it before you publish it.", stderr=options.json)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0, up to a day's")


def _count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if int(text) >= 0:
            return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of GPUs")


def _check_writable(file: Path) -> None:
    """Before minutes of probes, and without touching an earlier report."""
    writable = os.access(file, os.W_OK) if os.path.exists(file) else os.access(f"{file.parent}/.", os.W_OK)
    if os.path.isdir(file) or not writable:
        raise argparse.ArgumentError(None, f"cannot write {file}: it is a folder, read-only, or in no folder")


def _capture(folder: Path, *, quiet: bool) -> None:
    try:
        found_anything = write_capture(folder)
    except OSError as error:
        raise argparse.ArgumentError(None, f"cannot capture to {folder}: {error.strerror}") from error
    command = f"{SYSROOT}={shlex.quote(str(folder))} python -m hf_rocm_patches doctor"
    note = "" if found_anything else "This machine lists no KFD nodes, so the capture is empty. "
    say(f"{note}To judge it, run:\n  {command}", stderr=quiet)


def _probe(options: argparse.Namespace, announced: list[ProbeResult]) -> list[ProbeResult]:
    quiet = options.json  # Standard output is then left to JSON.

    def announce(probe: ProbeResult) -> None:
        announced.append(probe)
        say(probe.line, style="red" if probe.failed else None, stderr=quiet)
        if probe.cure:
            say("  It passed with:", stderr=quiet)
            _print_remedy(Remedy(variables=probe.cure), Setup.here(), stderr=quiet)

    say("\nProbing this machine" + (", not the capture:" if is_capture() else ":"), stderr=quiet)
    probes = (run_quick_probes if options.quick else run_probes)(announce, options.time_limit)
    failed = [probe for probe in probes if probe.failed]
    passed = sum(probe.result == "pass" for probe in probes)
    say(f"\n{passed} passed, {len(failed)} failed, {len(probes) - passed - len(failed)} skipped.", stderr=quiet)
    if failed and options.quick:
        say("Without --quick, it tries more, and looks for variables that cure a failure.", stderr=quiet)
    elif any(probe.remedy is None for probe in failed):
        say("For a failure that no variable cured, give its line to `explain --log -`.", stderr=quiet)
    return probes


def _probe_again(options: argparse.Namespace, variables: Mapping[str, str]) -> list[ProbeResult]:
    say(f"\nRunning every probe again with {', '.join(variables)}.", stderr=options.json)
    return rerun_probes(variables, options.time_limit)


def _as_json(finding: Finding, setup: Setup) -> dict[str, object]:
    remedy, command = finding.remedy.in_one_line(), finding.remedy.to_paste(setup).text
    keys = {"id": finding.id, "severity": finding.severity, "message": finding.message}
    return {**keys, "remedy": remedy if command else f"# {remedy}", "command": command}


def _print_findings(findings: list[Finding], setup: Setup) -> None:
    for finding in findings:
        say(f"{finding.severity}: {finding.id}: {finding.message}", style=_STYLES[finding.severity])
        _print_remedy(finding.remedy, setup)


def _print_remedy(remedy: Remedy, setup: Setup, *, stderr: bool = False) -> None:
    paste = remedy.to_paste(setup)
    if paste.text and setup.in_notebook:
        say(f"  {paste.where}:", stderr=stderr)
    for line in paste.text.splitlines():
        say(f"    {line}", stderr=stderr)
    if remedy.note:
        say(f"  {remedy.note}", stderr=stderr)
