"""What a patch's two runs show, and what the user can do about it."""

from dataclasses import dataclass

from hf_rocm_patches.engine import Evidence, Patch, State, ids
from hf_rocm_patches.engine.gating import is_carried, obstacle, pin_obstacle
from hf_rocm_patches.engine.installed import packaged_release
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.verification.runner import Observed, Run


def observed_in(unpatched: Run, patched: Run) -> Observed:
    """That a workaround is missing says nothing of the bug, so it counts only where the patch then brought it."""
    return "nothing" if unpatched.observed == "workaround" and patched.outcome != "pass" else unpatched.observed


@dataclass(frozen=True)
class Result:
    patch: Patch
    unpatched: Run
    patched: Run

    @property
    def observed(self) -> Observed:
        return observed_in(self.unpatched, self.patched)

    @property
    def simulated(self) -> list[str]:
        return list(dict.fromkeys(self.unpatched.simulated + self.patched.simulated))

    @property
    def is_problem(self) -> bool:
        return self.unpatched.outcome == "error" or self.patched.outcome in ("fail", "error")

    @property
    def is_worth_forcing(self) -> bool:
        mended = (self.unpatched.outcome, self.patched.outcome) == ("fail", "pass")
        return mended and registry().status_of(self.patch).state is State.UNTESTED

    @property
    def is_not_needed(self) -> bool:
        """Whether the real GPU is free of the reported fault."""
        return self.unpatched.fault_absent and not self.simulated and self.patch.evidence is Evidence.REPORTED

    @property
    def is_worth_disabling(self) -> bool:
        """Not by its state, which also says whether this very process was activated."""
        if not self.is_not_needed or self._is_listed_in(ids.DISABLE):
            return False
        forced, release = self._is_listed_in(ids.ENABLE), packaged_release(self.patch.subject)
        return (forced or not self.patch.opt_in) and obstacle(self.patch, release, forced=forced) is None

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.patch.id,
            # An error is no reproduction, and no proof of a fix.
            "unpatched": "skip" if self.unpatched.outcome == "error" else self.unpatched.outcome,
            "patched": "fail" if self.patched.outcome == "error" else self.patched.outcome,
            "simulated": bool(self.simulated),
            "detail": ". ".join(self._notes()),
            "observed": self.observed,
        }

    def _is_listed_in(self, variable: str) -> bool:
        return self.patch.id in ids.listed_in(variable, registry().patches)

    def _notes(self) -> list[str]:
        before, after = _line(self.unpatched), _line(self.patched)
        notes = [after] if before == after else [f"Unpatched: {before}", f"Patched: {after}"]
        if self.simulated:
            notes.append(f"Simulated: {', '.join(self.simulated)}")
        if self.is_not_needed:
            notes.append("This GPU does not need the workaround")
        release = packaged_release(self.patch.subject) or ""
        if self._is_listed_in(ids.DISABLE):
            notes.append(f"{ids.DISABLE} kept the patch off")
        elif self.patched.outcome != "skip" and (verdict := pin_obstacle(self.patch, release)):
            forced = verdict.state is State.UNTESTED
            notes.append(f"Forced for this run: {verdict.reason}" if forced else f"The patch is {verdict.state} here")
        elif self.patched.outcome != "skip" and is_carried(self.patch, release):
            notes.append(f"The patch is carried from {self.patch.subject.name} {self.patch.releases.tested_through}")
        return notes


def _line(run: Run) -> str:
    return ("error: " if run.outcome == "error" else "") + " ".join(run.detail.split())[:300].rstrip(".")
