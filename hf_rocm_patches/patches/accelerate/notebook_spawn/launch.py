"""Choosing between fork and spawn at the moment that `notebook_launcher` starts its ranks."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch.multiprocessing
from torch.distributed.launcher import api

from hf_rocm_patches.engine import caution, inform, swapped, warn_here
from hf_rocm_patches.hardware import hip_has_started, visible_gpus
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.accelerate.notebook_spawn.main_script import names_defined_on_import, script_not_imported
from hf_rocm_patches.patches.accelerate.notebook_spawn.packing import pack
from hf_rocm_patches.patches.accelerate.notebook_spawn.plain_pickle import plain_pickle_sends
from hf_rocm_patches.patches.accelerate.notebook_spawn.rank import RankEntry


@contextmanager
def spawning_where_needed() -> Iterator[None]:
    """Stand in for the names that `notebook_launcher` looks up while it runs."""
    from accelerate import launchers

    with ExitStack() as swaps:

        def elastic_launch(config: Any, entrypoint: Any) -> Callable[..., Any]:
            swaps.close()  # torch calls start_processes too, and forked ranks would inherit the stand-ins.
            return partial(_launch, config, entrypoint)

        refused = partial(_refused_libraries, launchers, launchers.are_libraries_initialized)
        start_trial = partial(_start_trial, launchers, torch.multiprocessing.start_processes)
        swaps.enter_context(swapped(launchers, "are_libraries_initialized", refused))
        swaps.enter_context(swapped(torch.multiprocessing, "start_processes", start_trial))
        swaps.enter_context(swapped(api, "elastic_launch", elastic_launch))
        yield


def _refused_libraries(launchers: Any, original: Callable[..., list[str]], *names: str) -> list[str]:
    """accelerate refuses libraries that start the GPU on import, which troubles forked ranks alone."""
    imported = original(*names)
    upstream_spawns = getattr(launchers, "is_rocm_available", bool)  # From 1.14.
    return [] if imported and (hip_has_started() or upstream_spawns()) else imported


def _start_trial(launchers: Any, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Under ACCELERATE_DEBUG_MODE, a trial launch comes before the real one."""
    if getattr(argument(args, options, 0, "fn"), "launcher", None) is not launchers.test_launch:
        return original(*args, **options)
    if options.get("start_method") == "fork" and _forked_ranks_would_lose_their_gpus():
        options["start_method"] = "spawn"
    elif names_defined_on_import() is not None:
        return original(*args, **options)
    with script_not_imported():
        return original(*args, **options)


def _forked_ranks_would_lose_their_gpus() -> bool:
    from accelerate.utils import parse_flag_from_env

    return hip_has_started() and visible_gpus() != [] and not parse_flag_from_env("ACCELERATE_USE_CPU")


def _launch(config: Any, function: Any, *args: Any) -> Any:
    if (entry := _own_entry(function, args, upstream_forks=config.start_method == "fork")) is None:
        return api.elastic_launch(config=config, entrypoint=function)(*args)
    config.start_method = "spawn"
    with nullcontext() if entry.imports_script else script_not_imported():
        return api.elastic_launch(config=config, entrypoint=entry)()


def _own_entry(function: Any, args: tuple[Any, ...], *, upstream_forks: bool) -> RankEntry | None:
    """What to spawn in the function's place. None where upstream's launch works, or ours cannot."""
    if not upstream_forks:
        imported = names_defined_on_import()
        if imported is not None and plain_pickle_sends((function, args), imported):
            return None
        parcel = pack(function, args, imported or ())
        inform("notebook-spawn", "the ranks get the function and its arguments through cloudpickle")
        return RankEntry(function, parcel, like_fork=parcel.has_definitions, imports_script=imported is not None)
    if not _forked_ranks_would_lose_their_gpus():
        return None
    try:
        parcel = pack(function, args, ())
    except pickle.PicklingError as error:  # Ranks that keep to the CPU work as they are.
        message = f"HIP has started, so forked ranks cannot use a GPU, but they are forked because {error}"
        caution("notebook-spawn", message, here=True)
        return None
    warn_here(
        "notebook-spawn",
        "HIP has started, so the ranks are spawned and not forked. They import every library anew, "
        "so make any change to one inside the launched function",
    )
    return RankEntry(function, parcel, like_fork=True, imports_script=False)
