"""Waits for a job or a notebook cell to fail, and only then loads the hint. It sets no excepthook."""

import atexit
import os
import sys
from typing import Any

from hf_rocm_patches.engine import ids
from hf_rocm_patches.engine.activation import switched_off
from hf_rocm_patches.hardware.modules import namespace_of

_installed_in: int | None = None


def install() -> None:
    global _installed_in
    if _installed_in is None:
        _installed_in = os.getpid()
        atexit.register(_at_exit)
        # Not `IPython.get_ipython`, which newer releases load only when it is asked for.
        shells = namespace_of("IPython.core.interactiveshell").get("InteractiveShell")
        if shells and shells.initialized():
            shells.instance().events.register("post_run_cell", _after_cell)


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)
    trace = getattr(error, "__traceback__", None)
    # pytest, IPython and the prompt store exceptions there that they survived. One that ended the program has passed
    # through its outermost frame.
    outermost = trace and not trace.tb_frame.f_back and trace.tb_frame.f_code.co_name
    if outermost in ("<module>", "_run_module_as_main") and not hasattr(sys, "ps1"):
        _hint(error, in_cell=False)


def _after_cell(result: Any) -> None:
    _hint(getattr(result, "error_in_exec", None), in_cell=True)


def _hint(error: object, *, in_cell: bool) -> None:
    if not isinstance(error, Exception) or switched_off() or ids.is_listed("crash-hint", ids.DISABLE):
        return
    try:
        from hf_rocm_patches.explain.hint import print_hint

        print_hint(error, in_cell=in_cell, first_process=_installed_in or os.getpid())
    except BaseException:  # noqa: BLE001 - no fault of ours, nor Ctrl-C in it, may add to the job's own error
        return
