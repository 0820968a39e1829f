"""The catalogue of problems as docs/known-failures.md, with each message spelled out for search engines."""

from hf_rocm_patches.hardware.system import System
from hf_rocm_patches.problems import Problem, Setup
from hf_rocm_patches.problems.catalogue import TOPICS

_SYSTEMS: tuple[System, ...] = ("linux", "wsl", "windows")
_RAN_ON_ROCM = (
    "The remedy ran on AMD's library, over a [virtual GPU](evidence.md#on-amds-libraries). No kernel was executed."
)


def failure_sections() -> str:
    parts = [" · ".join(f"[{title}](#{_anchor(title)})" for title in TOPICS)]
    for title, problems in TOPICS.items():
        parts += [f"## {title}", *map(_section, problems)]
    return "\n\n".join(parts)


def _section(problem: Problem) -> str:
    setups = [Setup(systems=frozenset([system])) for system in _SYSTEMS]
    setup = next(filter(problem.applies, setups), setups[0])
    remedy = problem.remedy_for(setup)
    command = remedy.for_shell(setup.system)
    patches = ", ".join(f"[{name}](../patches/{name}.md)" for name in problem.mended_by)
    parts = [
        f"### {problem.id}",
        f"{problem.summary}. It happens {problem.when}.",
        _block("\n".join(problem.wordings)) if problem.messages else "",
        f"**Cause.** {problem.cause}",
        problem.check and f"**Check.** {problem.check}",
        f"`doctor` looks for it, as `{problem.finding_id or problem.id}`." if problem.detect else "",
        f"**Remedy.**\n\n{_block(command)}\n\n{remedy.note}" if command else f"**Remedy.** {remedy.note}",
        _RAN_ON_ROCM if problem.ran_on_rocm else "",
        patches and f"Patches that prevent some or all of it: {patches}.",
        f"Standing: {problem.sources.standing}. Sources: {', '.join(f'<{link}>' for link in problem.sources.links)}",
    ]
    return "\n\n".join(filter(None, parts))


def _block(text: str) -> str:
    return f"```text\n{text}\n```"


def _anchor(title: str) -> str:
    return title.lower().replace("'", "").replace(" ", "-")
