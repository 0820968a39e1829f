"""What a check reports."""

import os
import shlex
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    """The fields are the keys of a finding in `doctor --json`."""

    id: str
    severity: Severity
    message: str
    """The cause, in one sentence."""
    remedy: str
    """One line for a shell. Whatever is not a command stands after `#`."""


def setting(variable: str) -> str:
    """`NAME=value` from the environment, quoted so that spaces and an empty value show."""
    return f"{variable}={shlex.quote(os.environ[variable])}"
