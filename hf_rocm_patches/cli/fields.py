"""Labelled fields, as `explain` prints them."""

import shutil
import textwrap

from hf_rocm_patches.cli.output import say
from hf_rocm_patches.engine import Patch
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.problems import Problem, Remedy, Setup

_LABEL_WIDTH = 12


def say_lines(label: str, *lines: str) -> None:
    """Unwrapped."""
    for number, line in enumerate(lines):
        say(f"{'' if number else label:<{_LABEL_WIDTH - 1}} {line}")


def say_field(label: str, text: str | None) -> None:
    if text:
        width = max(40, min(100, shutil.get_terminal_size().columns))
        lines = textwrap.wrap(text, width - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False)
        say(label.ljust(_LABEL_WIDTH) + ("\n" + " " * _LABEL_WIDTH).join(lines))


def say_remedy(remedy: Remedy, setup: Setup) -> None:
    """What is to be pasted stands alone on its lines."""
    if (paste := remedy.to_paste(setup)).text:
        say(f"{paste.where}:")
        say_lines("", *paste.text.splitlines())
    say_field("What to do", remedy.note)


def say_what_is_here(subject: Patch | Problem, setup: Setup) -> None:
    if isinstance(subject, Patch):
        status = registry().status_of(subject)
        say_field("State here", f"{status.state}: {status.reason}")
        return
    finding, patches = subject.detected(setup), map(registry().patches.get, subject.mended_by)
    say_field("Found here", finding.message if finding else None)
    say_field("Patches", ", ".join(f"{it.id} ({registry().status_of(it).state})" for it in patches if it))


def remedy_as_json(remedy: Remedy, setup: Setup) -> dict[str, str]:
    return {"remedy": remedy.in_one_line(setup.system), "command": remedy.to_paste(setup).text, "note": remedy.note}
