"""On ROCm the worst failures are native: an abort, a segfault, a hang. Python leaves no stack for any of them."""

import sys
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._groups import INIT_PROCESS_GROUP, is_for_several_ranks


def is_linux() -> bool:
    return sys.platform == "linux"


def watch_signals() -> None:
    if is_linux():
        from hf_rocm_patches.patches.torch.crash_stack import dumps, ranks

        dumps.FATAL.start()
        if ranks.is_launched_rank():
            ranks.watch_for_the_end()


def join_group(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Ranks that a script spawns by itself have no launcher's variables."""
    if is_for_several_ranks(args, kwargs):
        from hf_rocm_patches.patches.torch.crash_stack import ranks

        ranks.watch_for_the_end()
    return original(*args, **kwargs)


def stop_watching() -> None:
    if is_linux():
        from hf_rocm_patches.patches.torch.crash_stack import dumps

        dumps.FATAL.stop()
        dumps.TERMINATION.stop()


PATCH = Patch(
    id="crash-stack",
    summary="Print the Python stack when the job dies of a signal",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPRODUCED,
    could_act=is_linux,
    when="on Linux, at a fatal signal, and at SIGTERM in a rank of a larger job",
    symptom="A rank dies of an abort or a segmentation fault, or hangs until it is ended, and the log does not say "
    "where it was.",
    cause="Python prints no stack for a signal unless `faulthandler` was turned on beforehand.",
    upstream="https://docs.python.org/3/library/faulthandler.html",
    on_import=watch_signals,
    on_revert=stop_watching,
    wraps={Target(INIT_PROCESS_GROUP, only_if=is_linux): join_group},
)
