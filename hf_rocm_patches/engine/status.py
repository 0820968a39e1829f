"""What `status()` answers with."""

import enum
from dataclasses import dataclass


class State(str, enum.Enum):
    """Compares equal to its text, and prints as it."""

    ACTIVE = "active"
    READY = "ready"
    RETIRED = "retired"
    NOT_NEEDED = "not-needed"
    ABSENT = "absent"
    DISABLED = "disabled"
    UNTESTED = "untested"
    FAILED = "failed"
    OVERRIDDEN = "overridden"

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class PatchStatus:
    """The fields are the keys of a patch in `status --json`."""

    id: str
    state: State
    reason: str
    library: str
    installed: str | None
    since: str
    fixed_in: str | None
    tested_through: str | None
    evidence: str
    upstream: str | None
    acted: bool = False
    """Whether the patch has changed anything in this process."""
