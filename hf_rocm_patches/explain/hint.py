"""The cause and the remedy of an exception that ended a job, in a few lines."""

import dataclasses
import dis
import io
import re
import sys
import traceback

from hf_rocm_patches.engine import Patch
from hf_rocm_patches.engine.ids import DISABLE
from hf_rocm_patches.engine.log import has_acted
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.explain.logs.text import HINT_PREFIX
from hf_rocm_patches.explain.once_per_node import is_first_on_node
from hf_rocm_patches.explain.patch_remedies import would_help
from hf_rocm_patches.problems import Problem, Setup, Weight
from hf_rocm_patches.problems.common.setup import NOTEBOOK


def print_hint(error: BaseException, *, in_cell: bool, first_process: int) -> None:
    if (lines := hint_for(error, in_cell=in_cell)) and (in_cell or is_first_on_node(first_process)):
        sys.stderr.write("".join(f"{line}\n" for line in lines))  # At once, among other ranks' lines.
        sys.stderr.flush()


def hint_for(error: BaseException, *, in_cell: bool = False) -> list[str]:
    """Each line has our prefix, but for those to paste."""
    log = io.BytesIO(_without_source(error).encode(errors="replace"))
    matches = [
        match
        for match in explain_logs([("", log)], registry().patches.values(), in_job=True).matches
        if match.weight is not Weight.WARNING
        if not isinstance(match.subject, Patch) or would_help(match.subject)
        if isinstance(match.subject, Patch) or not _was_cured(match.subject, match.setup)
    ]
    if not matches:
        return []
    first, *rivals = (match for match in matches if match.place == matches[0].place)
    remedy = first.remedy
    paste = remedy.to_paste(dataclasses.replace(first.setup, signs=frozenset([NOTEBOOK] if in_cell else [])))
    check = f" Check: {first.check}" if first.check else ""
    others = f" Other causes: {', '.join(match.subject.id for match in rivals)}." if rivals else ""
    more = f"More: `hf-rocm-patches explain {first.subject.id}`.{others} {DISABLE}=crash-hint turns this hint off."
    return [
        *_prefixed(f"Likely cause: {first.subject.cause}{check}", paste.text and f"{paste.where}:"),
        *(f"    {line}" for line in paste.text.splitlines()),
        *_prefixed(remedy.note, more),
    ]


def _was_cured(problem: Problem, setup: Setup) -> bool:
    """A patch may take its variable out again once that has been read, and the problem then seems to be there."""
    found = problem.detected(setup)
    return bool(found and found.mended_by and has_acted(found.mended_by))


def _prefixed(*texts: str) -> list[str]:
    return [" ".join([HINT_PREFIX, *text.splitlines()]) for text in texts if text]


def _without_source(error: BaseException) -> str:
    """The traceback with its chained exceptions, less the lines of code, which may quote any message."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    linked: BaseException | None = error
    while link and linked:
        link.__suppress_context__ |= not _is_raised_by_a_handler(linked)
        link, linked = link.__cause__ or link.__context__, linked.__cause__ or linked.__context__
    parts = summary.format()
    return "".join(part.partition("\n")[0] + "\n" if re.match(r'[ |]+File "', part) else part for part in parts)


def _is_raised_by_a_handler(error: BaseException) -> bool:
    """Whether the `except` block passed its exception on as this one. If not, it had got over it and failed anew."""
    trace, handled = error.__traceback__, error.__context__ and error.__context__.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if not (trace and handled) or trace.tb_frame is not handled.tb_frame:
        return False
    return dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
