"""Telling a rank from its workers, which inherit its variables, and for which SIGTERM is the normal end."""

import multiprocessing
import os
import sys
import threading

from hf_rocm_patches.hardware.launch import has_several_ranks, is_spawned_worker
from hf_rocm_patches.patches.torch.crash_stack.dumps import TERMINATION

_WATCHED = "HF_ROCM_PATCHES_WATCHED_RANK"
"""A child that inherits it is a worker, unless a launcher has given it another LOCAL_RANK."""
_forking = threading.local()


def is_launched_rank() -> bool:
    is_worker = multiprocessing.parent_process() is not None or is_spawned_worker()
    return has_several_ranks() and not is_worker and os.environ.get(_WATCHED) != _local_rank()


def watch_for_the_end() -> None:
    os.environ[_WATCHED] = _local_rank()
    if not multiprocessing.current_process().daemon:  # A pool's worker, even where it has joined a group.
        TERMINATION.start()


def _local_rank() -> str:
    return os.environ.get("LOCAL_RANK", "none")


def _pause() -> None:
    _forking.was_watching = TERMINATION.stop()


def _resume() -> None:
    if _forking.was_watching:
        TERMINATION.start()


if sys.platform == "linux":  # In the parent, since a pool may end its worker before that has run a line.
    os.register_at_fork(before=_pause, after_in_parent=_resume)
