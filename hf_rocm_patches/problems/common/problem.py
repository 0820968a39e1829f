"""How a problem describes itself."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.problems.common.messages import Message, always, never
from hf_rocm_patches.problems.common.remedy import Remedy
from hf_rocm_patches.problems.common.setup import Condition, Setup

Severity = Literal["error", "warning", "info"]
PROBES = ("allocation", "matmul", "convolution", "attention", "bitsandbytes", "compile", "training", "all-reduce")


class Finding(NamedTuple):
    """What a problem's `detect` has seen on this machine."""

    severity: Severity
    message: str
    """The cause, in one sentence."""
    remedy: Remedy = Remedy()
    """Left out, it is the problem's own."""
    mended_by: str | None = None
    """A patch that settles it wherever that is turned on."""
    id: str = ""
    """Filled in from the problem."""


class Sources(NamedTuple):
    standing: str
    meaning: str
    links: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    id: str
    summary: str
    cause: str
    sources: Sources
    when: str
    """Where it applies, in words. `applies` and the messages' `only` are the same in code."""
    applies: Condition = always
    messages: Sequence[Message] = ()
    likelier: Condition = never
    """Puts it before the other causes of a message, as being detected does."""
    check: str = ""
    """How to tell it from the other causes of its messages."""
    detect: Callable[[Setup], Iterable[Finding]] | None = None
    """Looks at this machine. It imports no torch, starts no HIP and changes nothing."""
    on_any_torch: bool = False
    """Whether `detect` also runs where torch is missing or not a ROCm build."""
    conclusive: Condition = never
    """Where `detect` finding nothing makes it the least likely cause."""
    finding_id: str = ""
    """What `doctor` calls it, if not `id`. Several problems may share one."""
    remedy: str | Remedy | Callable[[Setup], Remedy]
    mended_by: tuple[str, ...] = ()
    ran_on_rocm: bool = False
    """Whether its command has cured it on AMD's library, over the virtual GPU: see tests/rocm/round_trips.py."""
    probes: tuple[str, ...] = ()
    """The kinds of probe that the remedy's variables alone may cure."""

    @property
    def wordings(self) -> list[str]:
        return list(dict.fromkeys(message.wording for message in self.messages))

    def findings(self, setup: Setup) -> list[Finding]:
        """None of them for a job that ran elsewhere. It raises whatever `detect` does."""
        if not (self.detect and setup.is_here and (self.on_any_torch or is_rocm_available())):
            return []
        if self.id not in setup.found:
            here = Setup.here(is_the_job=setup.is_the_job) if setup.is_from_logs else setup
            setup.found[self.id] = [
                it._replace(
                    id=self.finding_id or self.id, remedy=it.remedy if any(it.remedy) else self.usual_remedy(here)
                )
                for it in self.detect(here)
            ]
        return setup.found[self.id]

    def detected(self, setup: Setup) -> Finding | None:
        """Its first error or warning on this machine."""
        with contextlib.suppress(Exception):  # `doctor` reports a check that fails. Others do without it.
            return next((finding for finding in self.findings(setup) if finding.severity != "info"), None)
        return None

    def usual_remedy(self, setup: Setup) -> Remedy:
        if isinstance(self.remedy, str):
            return Remedy(self.remedy)
        return self.remedy if isinstance(self.remedy, Remedy) else self.remedy(setup)

    def remedy_for(self, setup: Setup) -> Remedy:
        """What was detected knows more than a log does."""
        return finding.remedy if (finding := self.detected(setup)) else self.usual_remedy(setup)


def documented(*links: str) -> Sources:
    return Sources("documented", "the software's source, manual or maintainers give the cause", _in_full(links))


def confirmed(*links: str) -> Sources:
    return Sources("confirmed", "people who met it say that the remedy worked", _in_full(links))


def reported(*links: str) -> Sources:
    return Sources("reported", "people have met it, but the cause or the remedy is not settled", _in_full(links))


def setting(variable: str) -> str:
    """`NAME=value` from the environment, quoted so that spaces and an empty value show."""
    return f"{variable}={shlex.quote(os.environ[variable])}"


def _in_full(links: Iterable[str]) -> tuple[str, ...]:
    """On GitHub, `owner/name#1` is an issue, `owner/name!1` a pull request, and `owner/name/…` a file."""
    return tuple(
        link if "://" in link else "https://github.com/" + link.replace("#", "/issues/").replace("!", "/pull/")
        for link in links
    )
