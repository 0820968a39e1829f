"""What `explain --log` answers to public reports, beside what their threads established, for a reader to judge.

    python -m benchmarks.explain_reports REPORTS.jsonl

docs/explain.md gives the format and the rules for judging. Run it on a machine without a GPU or a ROCm torch.
"""

import argparse
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.patches.builtin import PATCHES

SYSTEMS = {"linux": "Linux", "wsl": "WSL2", "windows": "Windows"}


def header(report: dict[str, Any]) -> Iterator[str]:
    """What the job's machine would tell `explain`. The rest of a set-up is prose, which might give the cause away."""
    setup = report["setup"]
    other = setup.get("other") or {}
    facts = {
        "OS": SYSTEMS.get(setup["os"]),
        "GPU": other.get("gpu"),
        "Device": None if report["kind"] == "not-amd" else "AMD",
        "Arch": setup["gfx"],
        "PyTorch version": setup["torch"],
        "ROCm version": other.get("rocm"),
    }
    yield from (f"{name}: {value}" for name, value in facts.items() if value)
    yield from (f"{name}={value}" for name, value in other.items() if name.isupper())


def answer(report: dict[str, Any]) -> Iterator[str]:
    log = "\n".join([*header(report), report["log"]])
    yield f"## {report['source']} ({report['kind']})"
    yield from (f"  | {line}" for line in log.splitlines())
    yield f"Thread: {report['cause']} Remedy: {report['remedy']}"
    matches = explain_logs([("log", io.BytesIO(log.encode()))], PATCHES).matches
    for number, match in enumerate(matches, 1):
        yield f"{number}. {match.subject.id} ({match.weight.name.lower()}): {match.subject.cause}"
        remedy = match.remedy.in_one_line(match.setup.system)
        yield from (f"   {text}" for text in (match.check and f"Check: {match.check}", remedy) if text)
    if not matches:
        yield "No answer."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path)
    options = parser.parse_args()
    for report in map(json.loads, options.reports.read_text(encoding="utf-8").splitlines()):
        if report["log"]:
            print(*answer(report), "", sep="\n")


if __name__ == "__main__":
    main()
