"""One cause that a line of a log may have."""

from dataclasses import dataclass

from hf_rocm_patches.engine import Patch
from hf_rocm_patches.explain.logs.search import Sighting
from hf_rocm_patches.explain.patch_remedies import remedy_with
from hf_rocm_patches.problems import Problem, Remedy, Setup, Weight


@dataclass(frozen=True, eq=False)
class Match:
    subject: Patch | Problem
    file: str
    sighting: Sighting
    setup: Setup
    weight: Weight = Weight.ERROR
    is_certain: bool = False
    """Whether the traceback rules out the other causes of this line."""
    is_likelier: bool = False

    @property
    def place(self) -> tuple[str, int]:
        return self.file, self.sighting.offset

    @property
    def remedy(self) -> Remedy:
        return remedy_with(self.subject) if isinstance(self.subject, Patch) else self.subject.remedy_for(self.setup)

    @property
    def check(self) -> str:
        """What tells this cause from others that print the same."""
        if isinstance(self.subject, Problem):
            return self.subject.check
        return "" if self.is_certain else self.subject.symptom
