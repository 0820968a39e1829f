"""Products of 16-bit matrices that are summed and returned in float32.

They are as exact as casting the factors first, and on matrix units several times faster. But on ROCm, torch refuses
them before 2.10, and rocBLAS, unlike hipBLASLt, has no tuned kernels for them on a Radeon. So each GPU gets a trial.
"""

import functools
import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from hf_rocm_patches.patches.torch._attention import surroundings

_LEAST_GAIN = 1.5
# Batch, rows, columns and depth. The last is timed, and the others end inside any kernel's tile.
_TRIALS = ((3, 77, 333, 72), (1, 513, 1023, 64), (2, 2048, 4096, 128))
_verdicts: dict[tuple[torch.device, torch.dtype], bool] = {}


def are_better_for(tensor: Tensor) -> bool:
    """Not where runs must repeat exactly, since a timing decides, nor under modes, which may not know the operator."""
    if not tensor.is_cuda or torch.are_deterministic_algorithms_enabled() or surroundings.count_modes():
        return False
    if (tensor.device, tensor.dtype) not in _verdicts and not surroundings.is_capturing(tensor):
        _verdicts[tensor.device, tensor.dtype] = _are_right_and_faster(tensor.device, tensor.dtype)
    return _verdicts.get((tensor.device, tensor.dtype), False)


def product(left: Tensor, right: Tensor, factor: float) -> Tensor:
    try:
        return _mixed_product(left, right, factor)
    except (RuntimeError, TypeError):  # As under some settings, which the program may have chosen since the trial.
        return torch.bmm(left.float() * factor, right.float())


def _mixed_product(left: Tensor, right: Tensor, factor: float) -> Tensor:
    result = left.new_empty(*left.shape[:2], right.size(2), dtype=torch.float32)
    return torch.baddbmm(result, left, right, out_dtype=torch.float32, beta=0, alpha=factor, out=result)


def _are_right_and_faster(device: torch.device, dtype: torch.dtype) -> bool:
    random = functools.partial(torch.randn, device=device, dtype=dtype, generator=torch.Generator(device))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns where hipBLASLt has no kernel, and goes on to rocBLAS.
            for batch, rows, columns, depth in _TRIALS:
                left, right = random(batch, rows, depth), random(batch, columns, depth).mT
                mixed = functools.partial(_mixed_product, left, right, 0.5)
                plain = functools.partial(torch.bmm, left.float() * 0.5, right.float())
                if not mixed().sub_(plain()).abs_().amax().item() < 1e-3:
                    return False
            return _seconds(mixed, device) * _LEAST_GAIN < _seconds(plain, device)
    except (RuntimeError, TypeError):
        return False


def _seconds(compute: Callable[[], object], device: torch.device) -> float:
    def once() -> float:
        torch.cuda.current_stream(device).synchronize()
        start = time.perf_counter()
        for _ in range(4):
            compute()
        torch.cuda.current_stream(device).synchronize()
        return time.perf_counter() - start

    return min(once() for _ in range(3))
