"""Calling a fix with each of a target's modules, before its body runs."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from hf_rocm_patches.engine.declaration import Fix
from hf_rocm_patches.engine.imports.runs import before_modules_run
from hf_rocm_patches.engine.targets import Modules
from hf_rocm_patches.engine.wrapping.layer import MissingTargetError, Switch
from hf_rocm_patches.hardware.modules import has_begun, locate


class ModulesLayer:
    """A fix that is called for each of a target's modules. `contained` runs a step, and keeps its errors in."""

    def __init__(
        self, target: Modules, fix: Fix, switch: Switch, contained: Callable[[Callable[[], Any]], None]
    ) -> None:
        if target.module not in sys.modules and locate(target.module) is None:
            raise MissingTargetError(f"{target} does not exist")
        self.target = target
        self._fix, self._switch, self._contained = fix, switch, contained

    def install(self, *, late: bool) -> None:
        before_modules_run(self.target.module, self._wants, partial(self._call_fix, has_begun=False))

    def catch_up(self) -> None:
        """Let the fix do what it still can for a target that was imported before it was turned on or off."""
        if has_begun(self.target.module):
            self._call_fix(sys.modules[self.target.module], has_begun=True)

    def remove(self) -> None:
        """What the fix has left in modules obeys the switch."""

    def survives(self) -> bool:
        return True

    def bypassed_at(self) -> None:
        return None

    def _wants(self, name: str) -> bool:
        return self._switch.on and self.target.covers(name) and self._is_needed()

    def _is_needed(self) -> bool:
        answers: list[bool] = []
        self._contained(lambda: answers.append(self.target.is_needed()))
        return any(answers)

    def _call_fix(self, module: ModuleType, *, has_begun: bool) -> None:
        if not has_begun or self._is_needed():
            self._contained(partial(self._fix, module, is_on=lambda: self._switch.on, has_begun=has_begun))
