"""Describe a patch or a problem, or find the cause of a failure in a job's logs."""

import argparse
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from hf_rocm_patches.cli.describe import describe
from hf_rocm_patches.cli.fields import remedy_as_json, say_field, say_lines, say_remedy, say_what_is_here
from hf_rocm_patches.cli.output import add_json_option, print_json, say
from hf_rocm_patches.engine import Patch
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.explain.causes import Explanation, explain_logs
from hf_rocm_patches.explain.first_failure import FirstFailure
from hf_rocm_patches.explain.logs.endings import Kind
from hf_rocm_patches.explain.match import Match
from hf_rocm_patches.problems import Weight

_WHAT_HAPPENED = {
    "exception": "raised an exception. Its traceback ends at this line.",
    "signal": "died of {}.",
    "out-of-memory": "ran out of memory.",
    "absent": "did not come, and the others waited for it. It may have hung, been slow, or died without a word.",
    "timeout": "ran out of time. The log does not show that one rank was to blame.",
    None: "ended with {}, and the log does not say why.",
}
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04", *(b"BZh%d1AY" % n for n in range(10)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("id", nargs="?", metavar="ID", help="any id that this package prints")
    subject.add_argument(
        "--log", metavar="FILE", nargs="+", action="extend", help="a job's logs, or - for standard input"
    )
    add_json_option(parser)


def main(options: argparse.Namespace) -> int:
    if options.log is None:
        describe(options.id, as_json=options.json)
        return 0
    files = list(dict.fromkeys(options.log))
    explanation = explain_logs(_opened(files), registry().patches.values())
    if options.json:
        empty = {"empty_files": explanation.empty_files} if explanation.empty_files else {}
        first = explanation.first_failure and _failure_as_json(explanation.first_failure)
        print_json({"first_failure": first, "matches": [_as_json(match) for match in explanation.matches], **empty})
    else:
        _report(explanation, files)
    return int(bool(explanation.matches))


def _opened(files: Sequence[str]) -> Iterator[tuple[str, BinaryIO]]:
    """One at a time, since a job can have more logs than a process may have open."""
    for name in files:
        try:
            with open(0 if name == "-" else name, "rb", closefd=name != "-") as log:
                if log.peek().startswith(_COMPRESSED):  # A file that cannot be read fails here too.
                    raise argparse.ArgumentError(None, f"{name!r} is compressed: unpack it into `explain --log -`")
                yield name, log
        except OSError as error:
            raise argparse.ArgumentError(None, f"cannot read {name!r}: {error.strerror}") from error


def _failure_as_json(first: FirstFailure) -> dict[str, object]:
    ending = first.ending
    return {
        "rank": ending.rank,
        "host": ending.host,
        "how": first.how,
        "file": ending.file,
        "line_number": ending.line_number,
    }


def _as_json(match: Match) -> dict[str, object]:
    return {
        "id": match.subject.id,
        "kind": "patch" if isinstance(match.subject, Patch) else "known-failure",
        "file": match.file,
        "line_number": match.sighting.line_number,
        "line": match.sighting.line,
        "cause": match.subject.cause,
        **remedy_as_json(match.remedy, match.setup),
        "check": match.check,
        "severity": "warning" if match.weight is Weight.WARNING else "error",
    }


def _report_failure(first: FirstFailure, files: Sequence[str]) -> None:
    ending = first.ending
    rank, task = f"rank {ending.rank}", f"task {ending.task}"
    names = [name for name, number in ((rank, ending.rank), (task, ending.task)) if number is not None]
    who = ("{} (Slurm's {})" if names[1:] else "{}").format(*names or ["a process"])
    what = "was lost with its node." if ending.kind is Kind.NODE_FAILED else _WHAT_HAPPENED[first.how]
    where = f" on {ending.host}" if ending.host else ""
    say(f"First failure: {who}{where} {what.format(ending.detail)}", style="bold")
    say_lines("File", *([ending.file] if files[1:] else []))
    say_lines(f"Line {ending.line_number}", ending.line.strip())
    say_lines("It was in", *first.stack)
    say()


def _report(explanation: Explanation, files: Sequence[str]) -> None:
    if explanation.first_failure:
        _report_failure(explanation.first_failure, files)
    by_cause: dict[str, list[Match]] = {}
    for match in explanation.matches:
        by_cause.setdefault(match.subject.id, []).append(match)
    place = None
    for match, *in_other_files in by_cause.values():
        is_alternative, place = match.place == place, match.place
        say(f"{'Or ' if is_alternative else ''}{match.subject.id}: {match.subject.summary}", style="bold")
        if not is_alternative:
            if len(files) > 1:
                say_lines("File", match.file + (f", and {len(in_other_files)} more" if in_other_files else ""))
            say_lines(f"Line {match.sighting.line_number}", match.sighting.line)
        say_field("Cause", match.subject.cause)
        say_field("Check", match.check)
        say_what_is_here(match.subject, match.setup)
        say_remedy(match.remedy, match.setup)
        say()
    for name in explanation.empty_files:
        log = "Standard input" if name == "-" else name
        say(f"{log} is empty. The error probably went to another file, such as the job's .err file.")
    if not explanation.matches and len(explanation.empty_files) < len(files):
        logs = "these logs" if len(files) > 1 else "this log"
        say(f"No patch's symptom or known failure is in {logs}. Some bugs print nothing: see `status` and `doctor`.")
        if explanation.lacks_sign:
            say("Nothing here shows which GPU the job had. If it was AMD's, run this again on the job's machine.")
