"""`explain ID`, for every id that this package prints."""

import argparse
import difflib
import os

from hf_rocm_patches.cli.fields import remedy_as_json, say_field, say_lines, say_remedy, say_what_is_here
from hf_rocm_patches.cli.output import print_json, say
from hf_rocm_patches.doctor import ALL_PROBLEMS
from hf_rocm_patches.doctor.probes.results import ALL_REDUCE, PER_GPU, START, WHAT_RUNS, kind_of
from hf_rocm_patches.engine import ROCM, Evidence, Patch
from hf_rocm_patches.engine.ids import DISABLE, ENABLE, as_written
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.problems import Problem, Setup

_EVIDENCE = {
    Evidence.REPRODUCED: "the failure itself happens in the tests",
    Evidence.SIMULATED: "the real library takes the wrong decision with only the device's identity faked",
    Evidence.REPORTED: "the failure is from a public report; the tests show only that the workaround takes effect",
}
_PROBES = (START, *PER_GPU, ALL_REDUCE)
_HINT = "crash-hint"


def describe(typed: str, *, as_json: bool) -> None:
    name = as_written(typed)
    if (patch := registry().patches.get(name)) and as_json:
        print_json(_patch_as_json(patch))
    elif patch:
        _describe_patch(patch)
    elif problems := [it for it in ALL_PROBLEMS.values() if name in (it.id, it.finding_id or it.id)]:
        _describe_problems(name, problems, as_json)
    elif name in _PROBES:
        suspects = [it.id for it in ALL_PROBLEMS.values() if kind_of(name) in it.probes]
        cause = (
            "A failure of it points to the GPU or its software, not to your job. Give its line to `explain --log -`."
        )
        summary = f"A probe of `doctor --probe`. {WHAT_RUNS.get(kind_of(name), '')}"
        _describe_briefly({"id": name, "kind": "probe", "summary": summary, "cause": cause}, suspects, as_json)
    elif name == _HINT:
        summary = "The lines that name the likely cause after a job's traceback"
        cause = f"The job ended in an exception that `explain` knows. {DISABLE}={_HINT} turns the hint off."
        _describe_briefly({"id": name, "kind": "hint", "summary": summary, "cause": cause}, [], as_json)
    else:
        raise argparse.ArgumentError(None, _why_unknown(typed))


def _why_unknown(typed: str) -> str:
    if os.path.isfile(typed):
        return f"{typed!r} is a file: give a log after --log"
    findings = {problem.finding_id for problem in ALL_PROBLEMS.values()}
    near = difflib.get_close_matches(
        as_written(typed), {*registry().patches, *ALL_PROBLEMS, *findings, *_PROBES, _HINT} - {""}, n=1, cutoff=0.7
    )
    return f"unknown id {typed!r}" + "".join(f"; did you mean {name!r}?" for name in near)


def _describe_briefly(keys: dict[str, str], problems: list[str], as_json: bool) -> None:
    if as_json:
        print_json({**keys, "problems": problems})
    else:
        say(f"{keys['id']}: {keys['summary']}", style="bold")
        say_field("Meaning", keys["cause"])
        say_field("See also", ", ".join(problems))


def _describe_problems(name: str, problems: list[Problem], as_json: bool) -> None:
    """Several may share the id of a finding. One that is detected here comes first."""
    here = Setup.here()
    setup = here if here.amd else Setup(systems=here.systems)
    problems = sorted(problems, key=lambda problem: not problem.detected(setup))
    if as_json:
        print_json({**_problem_as_json(problems[0], setup), "id": name, "problems": [it.id for it in problems]})
        return
    if name != problems[0].id:
        say(f"{name}: what `doctor` calls {'these problems' if problems[1:] else 'this problem'}\n")
    for problem in problems:
        _describe_problem(problem, setup)
        if problem is not problems[-1]:
            say()


def _describe_problem(problem: Problem, setup: Setup) -> None:
    say(f"{problem.id}: {problem.summary}", style="bold")
    say_lines("Messages", *problem.wordings)
    say_field("Where", problem.when)
    say_field("Cause", problem.cause)
    say_field("Check", problem.check)
    say_what_is_here(problem, setup)
    say_remedy(problem.remedy_for(setup), setup)
    if problem.sources.links:
        say_field("Standing", f"{problem.sources.standing}: {problem.sources.meaning}")
        say_lines("Sources", *problem.sources.links)


def _problem_as_json(problem: Problem, setup: Setup) -> dict[str, object]:
    return {
        "id": problem.id,
        "kind": "known-failure",
        "summary": problem.summary,
        "cause": problem.cause,
        "messages": problem.wordings,
        "when": problem.when,
        "check": problem.check,
        **remedy_as_json(problem.remedy_for(setup), setup),
        "mended_by": problem.mended_by,
        "standing": problem.sources.standing,
        "sources": problem.sources.links,
    }


def _describe_patch(patch: Patch) -> None:
    say(f"{patch.id}: {patch.summary}", style="bold")
    say_field("Symptom", patch.symptom)
    say_field("Cause", patch.cause)
    say_field("Evidence", f"{patch.evidence.value}: {_EVIDENCE[patch.evidence]}")
    say_field("Pin", f"{patch.subject.name} {patch.releases}" + (", on ROCm builds" if patch.needs is ROCM else ""))
    say_field("Acts only", patch.when)
    say_field("Upstream", patch.upstream)
    say_what_is_here(patch, Setup())
    say_field("Turn on", f"{ENABLE}={patch.id}" if patch.opt_in else None)
    say_field("Turn off", f"{DISABLE}={patch.id}")


def _patch_as_json(patch: Patch) -> dict[str, object]:
    status = registry().status_of(patch)
    return {
        "id": patch.id,
        "kind": "patch",
        "summary": patch.summary,
        "cause": patch.cause,
        "symptom": patch.symptom,
        "library": patch.subject.name,
        "releases": str(patch.releases),
        "evidence": patch.evidence.value,
        "upstream": patch.upstream,
        "state": status.state.value,
        "reason": status.reason,
    }
