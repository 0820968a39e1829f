"""What runs in the children of `verify`: a reproducer, or the imports that several share."""

import contextlib
import faulthandler
import gc
import importlib
import os
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

from hf_rocm_patches.engine.activation import switched_off
from hf_rocm_patches.processes import serve_forks, tell
from hf_rocm_patches.testing import BugReproduced, CannotRun, FaultAbsent
from hf_rocm_patches.testing.simulation import simulated


def reproduce(job: dict[str, Any]) -> None:
    faulthandler.enable()
    if job["is_fork"] and not switched_off():  # As the shared imports would have, with this run's variables.
        from hf_rocm_patches.engine.registry import registry

        registry()
    result: dict[str, object]
    try:
        line = importlib.import_module(job["module"]).REPRODUCER.run()
        result = {"outcome": "pass", "detail": str(line), "fault_absent": isinstance(line, FaultAbsent)}
    except CannotRun as error:
        result = {"outcome": "skip", "detail": str(error)}
    except BugReproduced as error:
        traceback.print_exc()
        result = {"outcome": "fail", "detail": str(error), "observed": error.observed}
    except Exception as error:  # noqa: BLE001 - reported as an error, which is not a reproduction
        traceback.print_exc()
        result = {"outcome": "error", "detail": f"{type(error).__name__}: {error}"}
    tell(result | {"simulated": tuple(dict.fromkeys(simulated))})


def share_imports(preload: list[str]) -> None:
    """It runs no reproducer and no patch itself, so every fork starts from the same state."""
    os.environ["HF_ROCM_PATCHES"] = "0"  # Only now, so that the forks inherit the start-up trigger.
    for step in preload:
        if ":" in step:
            pkgutil.resolve_name(step)()
        else:
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(step)
    if "hf_rocm_patches.engine.registry" in sys.modules:
        sys.exit("the patches were started before any run had chosen its own")
    open_files = map(os.path.realpath, Path("/proc/self/fd").iterdir())
    if any(file.startswith(("/dev/kfd", "/dev/dxg", "/dev/nvidia")) for file in open_files):
        sys.exit("these imports start the GPU's runtime, which a fork could not use")
    gc.freeze()  # Else each fork's first collection would copy the whole heap.
    tell("ready")
    serve_forks()
