"""What a spawned rank runs."""

import io
import multiprocessing
import sys
from typing import Any, NamedTuple

import numpy
import torch

from hf_rocm_patches.patches.accelerate.notebook_spawn.packing import Parcel, unpack

_CUDNN_FLAGS = ("enabled", "benchmark", "deterministic")


class _Inheritance(NamedTuple):
    """What a fork would have passed on, and that would change results in silence if it were lost."""

    seed: int
    torch_random_state: bytes  # As a tensor, it would be moved to shared memory.
    numpy_random_state: Any
    default_dtype: torch.dtype
    grad_enabled: bool
    deterministic: bool
    warn_only: bool
    matmul_precision: str | None
    cudnn: dict[str, bool]


class RankEntry:
    """Made in the launching process and called in each rank.

    `like_fork` gives the rank what code written for forked ranks relies on: forked DataLoader workers, and the
    launching process's random state and torch settings.
    """

    def __init__(self, function: Any, parcel: Parcel, *, like_fork: bool, imports_script: bool) -> None:
        # torch names the failed function by these.
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self.__qualname__ = getattr(function, "__qualname__", self.__name__)
        self.imports_script = imports_script
        self._parcel = parcel
        self._inheritance = _current_inheritance() if like_fork else None

    def __call__(self) -> None:
        """The result is dropped, as `notebook_launcher` drops it: torch would try to pickle it."""
        # A kernel reads it through a pipe, and a killed rank never flushes.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        function, args = unpack(self._parcel)
        del self._parcel
        if self._inheritance is not None:
            _take_over(self._inheritance)
            if "fork" in multiprocessing.get_all_start_methods():
                multiprocessing.set_start_method("fork", force=True)
        function(*args)


def _current_inheritance() -> _Inheritance:
    try:
        matmul_precision = torch.get_float32_matmul_precision()
    except RuntimeError:  # It was set for single back ends, and has no one value.
        matmul_precision = None
    return _Inheritance(
        seed=torch.initial_seed(),
        torch_random_state=torch.get_rng_state().numpy().tobytes(),
        numpy_random_state=numpy.random.get_state(),
        default_dtype=torch.get_default_dtype(),
        grad_enabled=torch.is_grad_enabled(),
        deterministic=torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        matmul_precision=matmul_precision,
        cudnn={name: getattr(torch.backends.cudnn, name) for name in _CUDNN_FLAGS},
    )


def _take_over(inheritance: _Inheritance) -> None:
    torch.manual_seed(inheritance.seed)  # For the GPUs' generators.
    torch.set_rng_state(torch.frombuffer(bytearray(inheritance.torch_random_state), dtype=torch.uint8))
    numpy.random.set_state(inheritance.numpy_random_state)
    torch.set_default_dtype(inheritance.default_dtype)
    torch.set_grad_enabled(inheritance.grad_enabled)
    if inheritance.deterministic:  # The call imports Inductor.
        torch.use_deterministic_algorithms(True, warn_only=inheritance.warn_only)
    if inheritance.matmul_precision not in (None, "highest"):
        torch.set_float32_matmul_precision(str(inheritance.matmul_precision))
    for name, value in inheritance.cudnn.items():
        setattr(torch.backends.cudnn, name, value)
