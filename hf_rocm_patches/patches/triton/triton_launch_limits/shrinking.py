"""Compiling a kernel again, smaller.

That starts from its intermediate code (TTIR), which describes whole blocks and knows nothing of warps. So the program
stays the same, with every constant that it was given, even one that is called `num_warps`.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from hf_rocm_patches.engine import warn

_ID = "triton-launch-limits"
_MOST_THREADS = 1024  # In a workgroup, on every AMD GPU.
_SEES_THREADS = re.compile(r'tt\.elementwise_inline_asm|gpu\.thread_id|symbol = "(?!__ocml_|__triton_hip_)')
_STAGES_OF_A_LOOP = re.compile(r"(?<=tt\.num_stages = )\d+")
_too_large: set[str] = set()


def check_threads(kernel: Any) -> None:
    """Triton itself checks only from 3.4 on, and only once it has loaded the kernel."""
    from triton.runtime.errors import OutOfResources

    if _threads(kernel) > _MOST_THREADS:
        raise OutOfResources(_threads(kernel), _MOST_THREADS, "threads")


def fits(kernel: Any) -> bool:
    from triton.runtime import driver

    device = driver.active.utils.get_device_properties(driver.active.get_current_device())
    return _threads(kernel) <= _MOST_THREADS and kernel.metadata.shared <= device["max_shared_mem"]


def shrink(kernel: Any) -> bool:
    """In place, so that every cache that holds the kernel holds one that fits, and later launches cost nothing."""
    asked = kernel.metadata
    if kernel.hash in _too_large or (smaller := _largest_that_fits(kernel)) is None:
        _too_large.add(kernel.hash)
        return False
    vars(kernel).update(vars(smaller), src=kernel.src)  # The launcher takes the arguments from `src`.
    given = smaller.metadata
    changes = [f"{given.num_warps} warps and not {asked.num_warps}"] * (given.num_warps < asked.num_warps)
    changes += [f"num_stages={given.num_stages}"] * (given.num_stages != asked.num_stages or not changes)
    warn(_ID, f"the Triton kernel {asked.name} is too large for this GPU, and runs with {', '.join(changes)}")
    return True


def _largest_that_fits(kernel: Any) -> Any:
    asked, program = kernel.metadata, kernel.asm.get("ttir")  # Gluon's kernels, which lay out their warps, have none.
    warps = min(asked.num_warps, _MOST_THREADS // asked.target.warp_size)
    if program is None or (warps < asked.num_warps and _SEES_THREADS.search(program)):
        return None
    stages = max(asked.num_stages, 1, *map(int, _STAGES_OF_A_LOOP.findall(program)))
    first = stages if warps < asked.num_warps else stages - 1
    return next(filter(fits, (_compiled(program, asked, warps, most) for most in range(first, 0, -1))), None)


def _compiled(program: str, asked: Any, warps: int, most_stages: int) -> Any:
    import triton

    options = {name: _as_tuples(value) for name, value in asked._asdict().items()}
    options |= {"num_warps": warps, "num_stages": min(asked.num_stages, most_stages)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ttir")
        path.write_text(_STAGES_OF_A_LOOP.sub(lambda stages: str(min(int(stages[0]), most_stages)), program))
        return triton.compile(str(path), target=asked.target, options=options)


def _as_tuples(value: Any) -> Any:
    """The options have been through JSON."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _threads(kernel: Any) -> int:
    return kernel.metadata.num_warps * kernel.metadata.target.warp_size
