"""The saved fixes, as `doctor --fix`, `doctor --undo-fix` and `status` show them."""

import argparse
import os

from hf_rocm_patches.cli.output import say
from hf_rocm_patches.doctor.fixing import PATCH_ID, Choice
from hf_rocm_patches.engine import State
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware.storage import fixes_file
from hf_rocm_patches.problems.common.saved_fixes import COSTLY, FREE, Fix, UnusableFileError, read_fixes, save_fixes


def save(choices: list[Choice], *, quiet: bool) -> None:
    """With `quiet`, standard output is left to that."""
    saved = [choice.fix for choice in choices if not choice.why_not_saved]
    try:
        dropped = save_fixes(saved)
    except (OSError, UnusableFileError) as error:
        raise argparse.ArgumentError(None, f"nothing was saved: {error}") from error
    for fix, why_not in choices:
        where = "on this host" if fix.is_costly else "on any host"
        outcome = f"Not saved, since {why_not}." if why_not else f"Saved for your jobs {where} with these GPUs."
        say(f"{_described(fix)}\n  {outcome}", stderr=quiet)
    for fix in dropped:
        say(f"{_described(fix)}\n  No longer saved, since this run did not bear it out.", stderr=quiet)
    if own := ", ".join(name for name in FREE + COSTLY if name in os.environ):
        say(f"The probes ran with your own {own}. To save such a cure, unset it and run this again.", stderr=quiet)
    undo = f"They are in {fixes_file()}. `hf-rocm-patches doctor --undo-fix` removes them."
    say(undo if saved else "Nothing was saved.", stderr=quiet)


def undo(*, quiet: bool) -> bool:
    """Whether there was anything to remove."""
    try:
        fixes_file().unlink()
    except FileNotFoundError:
        say("No fixes are saved.", stderr=quiet)
        return False
    except OSError as error:
        raise argparse.ArgumentError(None, f"cannot remove {fixes_file()}: {error.strerror}") from error
    say(f"Removed the saved fixes, which were in {fixes_file()}.", stderr=quiet)
    return True


def saved_as_json() -> list[dict[str, object]]:
    return [{**fix._asdict(), "applies": not (why_not := _why_not(fix)), "reason": why_not} for fix in _read()]


def print_saved() -> None:
    for fix in _read():
        why_not = _why_not(fix)
        say(f"Saved fix: {_described(fix)}" + (f" Not in effect: {why_not}." if why_not else ""))


def _read() -> list[Fix]:
    try:
        return read_fixes()
    except UnusableFileError as error:
        say(f"warning: {error}. `hf-rocm-patches doctor --undo-fix` removes it.", stderr=True)
        return []


def _why_not(fix: Fix) -> str | None:
    status = registry().status_of(registry().patches[PATCH_ID])
    if status.state not in (State.READY, State.ACTIVE):
        return f"{PATCH_ID} is {status.state} ({status.reason})"
    return fix.why_not_here() or (f"your own {', '.join(fix.overruled)} wins" if fix.overruled else None)


def _described(fix: Fix) -> str:
    return f"{' '.join(map('='.join, fix.variables.items()))}, which cured {', '.join(fix.probes)}."
