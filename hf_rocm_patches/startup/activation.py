"""What happens when torch or a patched library is imported. Off ROCm, torch alone loads no engine."""

import atexit
import functools
import logging
import sys
from types import ModuleType

from hf_rocm_patches.engine import ids
from hf_rocm_patches.engine.catalogue import catalogue, is_loading, others_declare_patches, would_run_foreign_code
from hf_rocm_patches.engine.log import say, say_which_acted, shows_info


def notice(package: ModuleType, has_run: bool) -> bool:
    """Called by the start-up trigger, after torch and around a library. True once the engine watches every library."""
    if is_loading():  # A module that declares patches has imported this. The outer call sees to it.
        return False
    name = package.__name__
    if has_run:
        for variable in (ids.DISABLE, ids.ENABLE):
            ids.listed_in(variable, catalogue())  # Warns of a typo.
        watch_the_end()
        is_rocm = getattr(sys.modules.get("torch.version"), "hip", None)
        if name == "torch" and not is_rocm and not others_declare_patches():
            return False
    elif would_run_foreign_code():  # It may import this very library, which has nothing in it yet.
        return False
    from hf_rocm_patches.engine.imports.runs import announce_end, announce_start
    from hf_rocm_patches.engine.registry import registry

    registry()
    # The package was found before the engine's own hooks were there.
    if has_run:
        announce_end(name)
        install_crash_hint()
    else:
        announce_start(name, package)
    return has_run


@functools.cache
def watch_the_end() -> None:
    if shows_info():
        atexit.register(_sum_up)


def _sum_up() -> None:
    if "hf_rocm_patches.engine.registry" in sys.modules:
        from hf_rocm_patches.engine.registry import registry

        for patch_id in registry().patches:
            if registry().switch_of(patch_id).on and (why := registry().replacement_of(registry().patches[patch_id])):
                say(logging.INFO, f"{patch_id} is overridden: {why}")
    say_which_acted()


def install_crash_hint() -> None:
    from hf_rocm_patches.hardware import is_rocm_available

    if is_rocm_available():
        from hf_rocm_patches.startup import crash_hint

        crash_hint.install()
