"""Applying a problem's remedy in the job, where that is a variable which the runtime reads as it starts.

A script may still choose its GPUs, or set the variable itself, after it has imported torch. So a cure is decided at the
import, and again at each call that may start HIP, until it has been read.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hf_rocm_patches.engine import Target, set_variable, take_back
from hf_rocm_patches.hardware import hip_has_started

if TYPE_CHECKING:
    from hf_rocm_patches.problems import Problem

Variables = Mapping[str, str]

# While a cure is decided afresh its variables are unset, so no other thread may go on to start HIP.
_deciding = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_deciding.acquire, after_in_parent=_deciding.release, after_in_child=_deciding.release)


def hip_starters(only_if: Callable[[], bool]) -> list[Target]:
    """The calls through which torch starts HIP. On a machine that does not meet `only_if`, they stay as they are."""
    return [Target(f"torch.cuda:{name}", only_if=only_if) for name in ("is_available", "device_count", "_lazy_init")]


def torch_has_started() -> bool:
    return getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)()


def is_traced() -> bool:
    """After a late `apply()`, torch.compile no longer knows those calls, and steps into their fixes."""
    return getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def variables_for(problem: "Problem", patch_id: str) -> Variables:
    """Those of the remedy, where the problem is found here and says that this patch mends it."""
    from hf_rocm_patches.problems import Setup

    findings = problem.findings(Setup.here(is_the_job=True))
    return next((found.remedy.variables for found in findings if found.mended_by == patch_id), {})


class Cure:
    """`choose` gives the variables to set, and says so."""

    def __init__(self, choose: Callable[[], Variables], *, has_been_read: Callable[[], bool] = hip_has_started) -> None:
        self._choose, self._has_been_read = choose, has_been_read
        self._names: list[str] = []
        self._decided_for: dict[str, str | None] | None = None

    def decide(self, *, again: bool = False) -> None:
        """`again`: something other than the environment has changed."""
        if is_traced() or torch_has_started():
            return
        with _deciding:
            if again or self._decided_for != _environment():
                if not self._has_been_read():
                    self.withdraw()
                    for name, value in self._choose().items():
                        set_variable(name, value)
                        self._names.append(name)
                self._decided_for = _environment()

    def withdraw(self) -> None:
        with _deciding:
            self._decided_for = None
            while self._names:
                take_back(self._names.pop())

    def before_call(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.decide()
        return original(*args, **kwargs)


def _environment() -> dict[str, str | None]:
    # `dict(os.environ)` raises where another thread removes a variable meanwhile.
    return {name: os.environ.get(name) for name in os.environ}
