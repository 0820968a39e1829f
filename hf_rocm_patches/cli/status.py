"""Show any problem, and the patches that can act here, without importing torch or the libraries."""

import argparse
from collections import Counter
from dataclasses import asdict

from rich.text import Text

from hf_rocm_patches import __version__
from hf_rocm_patches.cli import fixes
from hf_rocm_patches.cli.gpus import gpus_as_json, print_gpus
from hf_rocm_patches.cli.output import add_json_option, as_text, console, new_table, print_json, say
from hf_rocm_patches.doctor import diagnose
from hf_rocm_patches.doctor.own_problems import ACTIVATION
from hf_rocm_patches.engine import PatchStatus, State
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import is_rocm_available, torch_build
from hf_rocm_patches.problems import Setup

_ON, _BROKEN = (State.ACTIVE, State.READY), (State.FAILED, State.OVERRIDDEN)
_STYLES = {State.ACTIVE: "green", State.READY: "green", State.UNTESTED: "yellow", State.FAILED: "red"}
_ORDER = [
    *(State.FAILED, State.OVERRIDDEN, State.UNTESTED, State.ACTIVE, State.READY),
    *(State.DISABLED, State.RETIRED, State.NOT_NEEDED, State.ABSENT),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="list every patch, with its state and the reason")
    add_json_option(parser)


def main(options: argparse.Namespace) -> int:
    statuses = registry().status()
    if options.json:
        build = torch_build()
        print_json(
            {
                "version": __version__,
                "auto_activation": registry().why_not_automatic is None,
                "platform": {"rocm": is_rocm_available(), "hip": build and build.hip, "gpus": gpus_as_json()},
                "patches": [asdict(status) for status in statuses],
                "saved_fixes": fixes.saved_as_json(),
            }
        )
    else:
        _print_platform()
        (_print_table if options.all else _print_summary)(statuses)
    return int(any(status.state in _BROKEN for status in statuses))


def _print_platform() -> None:
    why_not = registry().why_not_automatic
    lines = [f"hf_rocm_patches {__version__}, automatic activation is " + (f"off: {why_not}" if why_not else "on")]
    if (build := torch_build()) is None:
        lines.append("torch is not installed")
    else:
        lines.append(
            f"torch {build.version}, " + (f"a ROCm build (HIP {build.hip})" if build.hip else "not a ROCm build")
        )
    console().print(as_text("\n".join(lines)))
    print_gpus()
    say()
    fixes.print_saved()


def _print_table(statuses: list[PatchStatus]) -> None:
    table = new_table("patch", "state", "why")
    for status in sorted(statuses, key=lambda status: _ORDER.index(status.state)):
        table.add_row(status.id, Text(status.state.value, _STYLES.get(status.state, "")), as_text(status.reason))
    console().print(table)


def _print_summary(statuses: list[PatchStatus]) -> None:
    concerned = [status for status in statuses if registry().could_act(registry().patches[status.id])]
    broken = [it for it in statuses if it.state in _BROKEN or (it.state is State.UNTESTED and it in concerned)]
    on_guard = [status for status in concerned if status.state in _ON]
    findings = [it for it in diagnose(Setup.here()) if it.severity != "info" and it.id != ACTIVATION.id]
    for finding in findings:
        say(f"{finding.severity}: {finding.id}: {finding.message}", style="red")
    if findings:
        say("`hf-rocm-patches doctor` has the remedies.")
    if broken:
        _print_table(broken)
    if not (findings or broken or registry().why_not_automatic):
        say("No problem found.", style="green")
    if on_guard:
        table = new_table("library", "patches that are ready to act on this machine")
        for library in dict.fromkeys(status.library for status in on_guard):
            table.add_row(as_text(library), ", ".join(status.id for status in on_guard if status.library == library))
        say()
        console().print(table)
    rest = [status.state for status in statuses if status not in broken + on_guard]
    counts = Counter("for other machines" if state in _ON else state.value for state in rest)
    say()
    console().print(f"{len(rest)} others, which --all lists: " + ", ".join(f"{n} {what}" for what, n in counts.items()))
