"""Run each patch's reproducer on this machine, unpatched and patched."""

import argparse
import contextlib
import signal
import textwrap
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from hf_rocm_patches.cli.output import add_json_option, as_text, console, print_json, say
from hf_rocm_patches.engine import Patch, ids
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.problems import Remedy
from hf_rocm_patches.verification.capacity import default_jobs
from hf_rocm_patches.verification.results import Result
from hf_rocm_patches.verification.runner import TIME_LIMIT, Runner
from hf_rocm_patches.verification.schedule import results_as_they_end

INTERRUPTED = 130
_COLUMNS = ("unpatched", "patched", "observed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="patches to verify (default: all)")
    parser.add_argument(
        "--timeout", type=seconds, default=TIME_LIMIT, help="time limit of each run (default: %(default)g seconds)"
    )
    parser.add_argument(
        "--jobs", type=count, metavar="N", help="runs at a time (default: as many as the cores and the memory allow)"
    )
    parser.add_argument("--verbose", action="store_true", help="show each run's output on standard error")
    add_json_option(parser)


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(options: argparse.Namespace) -> int:
    patches, start = registry().select(options.ids), time.monotonic()
    runner = Runner(time_limit=options.timeout)
    with _stopped_by_signals(runner), runner:
        ended = {result.patch: result for result in _shown_as_they_end(patches, runner, options)}
    results = [ended[patch] for patch in patches if patch in ended]
    unfinished = [patch.id for patch in patches if patch not in ended]
    forced = {result.patch.id: result.observed for result in results if result.is_worth_forcing}
    enable = _advice(ids.ENABLE, list(forced), workaround_only=[key for key in forced if forced[key] == "workaround"])
    disable = _advice(ids.DISABLE, [result.patch.id for result in results if result.is_worth_disabling])
    if options.json:
        documents = [result.as_json() for result in results]
        print_json({"results": documents, "enable": enable, "disable": disable, "unfinished": unfinished})
    else:
        _print_summary(results, unfinished, time.monotonic() - start)
        _print_advice(enable, disable)
    return INTERRUPTED if unfinished else int(any(result.is_problem for result in results))


@contextlib.contextmanager
def _stopped_by_signals(runner: Runner) -> Iterator[None]:
    """Unlike KeyboardInterrupt, a flag cannot strike while a child is being started or ended."""
    with contextlib.ExitStack() as restore:
        for name in ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                previous = signal.signal(number, lambda *_: setattr(runner, "stopped", True))
                restore.callback(signal.signal, number, previous)
        yield


def _shown_as_they_end(patches: Sequence[Patch], runner: Runner, options: argparse.Namespace) -> list[Result]:
    width, results = max(len(patch.id) for patch in patches), list[Result]()
    if not options.json:
        heading = _row("patch", width, dict(zip(_COLUMNS, _COLUMNS, strict=True)))
        say(heading, style="bold")
        say("-" * (len(heading) + 2))
    errors = console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=errors, transient=True, redirect_stdout=False, disable=not errors.is_interactive)
    task = bar.add_task("", total=len(patches))
    with contextlib.closing(results_as_they_end(patches, runner, options.jobs or default_jobs())) as ending:
        while True:
            with contextlib.nullcontext() if bar.disable else bar:  # It is off the screen while a result is printed.
                result = next(ending, None)
            if result is None:
                return results
            results.append(result)
            bar.advance(task)
            _print_result(result, width, f"[{len(results)}/{len(patches)}]", options)


def _print_result(result: Result, width: int, position: str, options: argparse.Namespace) -> None:
    for name, run in (("unpatched", result.unpatched), ("patched", result.patched)):
        if options.verbose and run.output:
            say(f"--- {result.patch.id}, {name}\n{run.output}", stderr=True)
    fields = result.as_json()
    if options.json or not console().is_terminal:
        words = ", ".join(f"{column} {fields[column]}" for column in _COLUMNS)
        say(f"{position} {result.patch.id}: {words}", stderr=True)
    if not options.json:
        say(_row(result.patch.id, width, fields), style="red" if result.is_problem else None)
        _print_paragraph(str(fields["detail"]), indent="    ", style="dim")


def _row(name: str, width: int, fields: dict[str, Any]) -> str:
    return "  ".join([name.ljust(max(width, 5)), *(fields[column].ljust(len(column)) for column in _COLUMNS)]).rstrip()


def _print_paragraph(text: str, *, indent: str = "", style: str | None = None) -> None:
    wrapper = textwrap.TextWrapper(max(console().width, 20), indent, indent, break_on_hyphens=False)
    say(wrapper.fill(as_text(text)), style=style)


def _print_summary(results: Sequence[Result], unfinished: Sequence[str], elapsed: float) -> None:
    skipped = [result.patch.id for result in results if result.unpatched.outcome == "skip"]
    problems = [result.patch.id for result in results if result.is_problem]
    say(f"\n{len(results) - len(skipped)} of {len(results) + len(unfinished)} ran, in {elapsed:.0f} s.")
    for label, listed in (("Skipped", skipped), ("Not mended, or broke", problems), ("Interrupted", unfinished)):
        if listed:
            _print_paragraph(f"{label}: {', '.join(listed)}")
    if any(result.observed == "workaround" for result in results):
        _print_paragraph("`workaround` means that the patch took effect. Whether the fault is here was not tested.")


def _advice(variable: str, patch_ids: list[str], **more: list[str]) -> dict[str, Any] | None:
    value = ids.with_added(variable, *patch_ids)
    return (
        {"ids": patch_ids, **more, "value": value, "line": Remedy(variables={variable: value}).for_shell()}
        if patch_ids
        else None
    )


def _print_advice(enable: dict[str, Any] | None, disable: dict[str, Any] | None) -> None:
    if enable:
        say()
        _print_paragraph(f"Standing down as untested, but failed unpatched and passed patched: {_listed(enable)}.")
        if enable["workaround_only"]:
            _print_paragraph(
                f"For {_listed(enable, 'workaround_only')}, this shows only that the workaround takes effect, not that "
                "this release still needs it."
            )
        say(f"To turn them on:\n  {enable['line']}")
    if disable:
        say()
        _print_paragraph(f"Not needed, since the step reported to fail is right on this GPU: {_listed(disable)}.")
        say(f"To turn them off, for this GPU and these versions:\n  {disable['line']}")


def _listed(advice: dict[str, Any], key: str = "ids") -> str:
    return ", ".join(advice[key])
