"""What a job loads and when. This file is the start-up trigger's second half, which most processes never need."""

import os
from types import ModuleType

_is_sound = True


def run_watched(module: ModuleType, watched: set[str]) -> None:
    """Run the body of torch or a library, and tell the engine before and after."""
    if module.__name__ != "torch":
        _notice(module, watched, has_run=False)
    module.__loader__.exec_module(module)  # type: ignore[union-attr]
    _notice(module, watched, has_run=True)


def zipped_libraries() -> list[str]:
    import pkgutil

    return [found.name for found in pkgutil.iter_modules([os.path.join(os.path.dirname(__path__[0]), "patches")])]


def _notice(module: ModuleType, watched: set[str], *, has_run: bool) -> None:
    global _is_sound
    try:
        from hf_rocm_patches.engine.activation import switched_off

        if _is_sound and not switched_off():
            from hf_rocm_patches.startup.activation import notice

            if notice(module, has_run):
                watched.clear()
    except Exception as error:  # noqa: BLE001 - a broken install of ours must not fail the user's import
        _is_sound = False
        watched.clear()
        import logging

        logging.getLogger("hf_rocm_patches").warning("hf_rocm_patches could not start: %r", error)
