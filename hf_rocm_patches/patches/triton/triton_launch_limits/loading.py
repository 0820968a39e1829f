"""Who is loading a kernel decides whether a refusal stands. An autotuner relies on it to pass over a configuration."""

import math
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from hf_rocm_patches.engine import swapped
from hf_rocm_patches.patches.triton.triton_launch_limits.shrinking import check_threads, fits, shrink

_BENCHMARKS = {"_bench", "do_bench", "do_bench_cudagraph"}  # Triton's autotuner, and what others are built on.
_is_tuning_again = ContextVar("is_tuning_again", default=False)


def load(original: Callable[[Any], None], kernel: Any) -> None:
    from triton.runtime.errors import OutOfResources

    callers = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if not _is_ours(frame)]
    is_launch = _module_of(callers[0]) == "triton.compiler.compiler"
    inductor = _inductors_tuner(callers)
    if not (is_launch or inductor):  # A program that asks whether the kernel fits gets the true answer.
        return original(kernel)
    try:
        check_threads(kernel)
        return original(kernel)
    except OutOfResources as refusal:
        kernel._run = None  # Triton would repeat the refusal from here, and a later launch must ask again.
        stands = _inductor_can_choose(inductor, refusal) if inductor else _is_benchmark(callers)
        if stands or not shrink(kernel):
            raise
    return original(kernel)


def nothing_fitted(tuner: Any) -> bool:
    """Triton then launches the first configuration. That one could not be shrunk, but another may."""
    if not tuner.cache:
        return False
    timings = list(getattr(tuner, "configs_timings", {}).values())
    return len(timings) > 1 and all(timing in (math.inf, [math.inf] * 3) for timing in timings)


@contextmanager
def tuning_again(tuner: Any) -> Iterator[None]:
    tuner.cache.popitem()
    before = _is_tuning_again.set(True)
    try:
        with swapped(tuner, "cache_results", False):  # The timings on disk are the ones that failed.
            yield
    finally:
        _is_tuning_again.reset(before)


def _is_benchmark(callers: list[FrameType]) -> bool:
    return not _is_tuning_again.get() and any(frame.f_code.co_name in _BENCHMARKS for frame in callers)


def _inductors_tuner(callers: list[FrameType]) -> Any:
    """Where Inductor is loading the configurations of a kernel that it did not write itself."""
    for frame in callers[:3]:
        if _module_of(frame).startswith("torch._inductor.") and frame.f_code.co_name == "_make_launchers":
            tuner = frame.f_locals["self"]
            return tuner if tuner.heuristic_type.name == "USER_AUTOTUNE" else None
    return None


def _inductor_can_choose(tuner: Any, refusal: Any) -> bool:
    lowers_stages_itself = refusal.name == "shared memory" and hasattr(tuner, "compile_by_disabling_pipelining")
    return lowers_stages_itself or any(fits(result.kernel) for result in tuner.compile_results)


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _is_ours(frame: FrameType) -> bool:
    return _module_of(frame).startswith(("hf_rocm_patches.engine.", __package__))
