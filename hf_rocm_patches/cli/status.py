"""Show what is patched and why, without importing torch or the libraries."""

import argparse
from dataclasses import asdict

from rich.text import Text

from hf_rocm_patches import __version__
from hf_rocm_patches.cli.gpus import gpus_as_json, print_gpus
from hf_rocm_patches.cli.output import add_json_option, as_text, console, new_table, print_json, say
from hf_rocm_patches.engine import PatchStatus, State
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import is_rocm_available, torch_build

_STYLES = {State.ACTIVE: "green", State.READY: "green", State.UNTESTED: "yellow", State.FAILED: "red"}
_ORDER = [
    *(State.FAILED, State.OVERRIDDEN, State.UNTESTED, State.ACTIVE, State.READY),
    *(State.DISABLED, State.RETIRED, State.NOT_NEEDED, State.ABSENT),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
            }
        )
    else:
        _print_platform()
        _print_patches(statuses)
    return int(any(status.state in (State.FAILED, State.OVERRIDDEN) for status in statuses))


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


def _print_patches(statuses: list[PatchStatus]) -> None:
    table = new_table("patch", "state", "why")
    for status in sorted(statuses, key=lambda status: _ORDER.index(status.state)):
        table.add_row(status.id, Text(status.state.value, _STYLES.get(status.state, "")), as_text(status.reason))
    console().print(table)
