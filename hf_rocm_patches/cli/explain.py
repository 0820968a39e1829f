"""Describe a patch, or find the patches whose symptoms appear in a job's log."""

import argparse
import shutil
import textwrap

from hf_rocm_patches.cli.log_search import search_log
from hf_rocm_patches.cli.output import say
from hf_rocm_patches.engine import ROCM, Evidence, Patch, State
from hf_rocm_patches.engine.ids import DISABLE, ENABLE, listed_in
from hf_rocm_patches.engine.registry import registry

_EVIDENCE = {
    Evidence.REPRODUCED: "the failure itself happens in the tests",
    Evidence.SIMULATED: "the real library takes the wrong decision with only the device's identity faked",
    Evidence.REPORTED: "the failure is from a public report; the tests show only that the workaround takes effect",
}
_LABEL_WIDTH = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("id", nargs="?", metavar="ID", help="a patch, as `status` lists them")
    subject.add_argument("--log", metavar="FILE", help="a job's log, or - for standard input")


def main(options: argparse.Namespace) -> int:
    if options.log is None:
        _describe(*registry().select([options.id]))
        return 0
    try:
        with open(0 if options.log == "-" else options.log, "rb") as log:
            sightings = search_log(log, registry().patches.values())
    except OSError as error:
        raise argparse.ArgumentError(None, f"cannot read {options.log!r}: {error.strerror}") from error
    for patch, line_number, line in sightings:
        say(f"{patch.id}: {patch.summary}", style="bold")
        say(f"{f'Line {line_number}':<{_LABEL_WIDTH - 1}} {line}")
        _field("Cause", patch.cause)
        _field("State here", _state(patch))
        _field("What to do", _advice(patch))
        say()
    if not sightings:
        say("No patch's symptom is in this log. Some bugs print nothing: see `status` and `doctor`.")
    return int(bool(sightings))


def _describe(patch: Patch) -> None:
    say(f"{patch.id}: {patch.summary}", style="bold")
    _field("Symptom", patch.symptom)
    _field("Cause", patch.cause)
    _field("Evidence", f"{patch.evidence.value}: {_EVIDENCE[patch.evidence]}")
    _field("Pin", f"{patch.subject.name} {patch.releases}" + (", on ROCm builds" if patch.needs is ROCM else ""))
    _field("Acts only", patch.when)
    _field("Upstream", patch.upstream)
    _field("State here", _state(patch))
    _field("Turn on", f"{ENABLE}={patch.id}" if patch.opt_in else None)
    _field("Turn off", f"{DISABLE}={patch.id}")


def _state(patch: Patch) -> str:
    status = registry().status_of(patch)
    return f"{status.state}: {status.reason}"


def _advice(patch: Patch) -> str:
    state = registry().status_of(patch).state
    if patch.id in listed_in(DISABLE, registry().patches):
        return f"Take {patch.id} out of {DISABLE}, and run the job again."
    if state is State.UNTESTED:
        return f"Try `hf-rocm-patches verify {patch.id}`. If it passes, run the job with {ENABLE}={patch.id}"
    if state is State.DISABLED and patch.opt_in and patch.id not in listed_in(ENABLE, registry().patches):
        return f"Run the job with {ENABLE}={patch.id}"
    if state is State.DISABLED:
        cause = f"Automatic activation is off: {registry().why_not_automatic}."
        return f"{cause} Leave HF_ROCM_PATCHES unset, and start the job as `hf-rocm-patches run -- COMMAND`."
    if state is State.READY:
        return "Run the job again with this Python. If it fails again, run `hf-rocm-patches status` inside the job."
    return "The patch does not apply to this Python. If the job ran with another, install hf_rocm_patches there."


def _field(label: str, text: str | None) -> None:
    if text:
        width = max(40, min(100, shutil.get_terminal_size().columns))
        lines = textwrap.wrap(text, width - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False)
        say(label.ljust(_LABEL_WIDTH) + ("\n" + " " * _LABEL_WIDTH).join(lines))
