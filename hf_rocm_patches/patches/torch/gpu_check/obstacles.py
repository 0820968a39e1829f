"""Those of `doctor`'s findings that are certain to keep a job from its GPU."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hf_rocm_patches.engine import caution
from hf_rocm_patches.hardware import Gpu, visible_gpus
from hf_rocm_patches.hardware.architectures import REAL_ISAS, same_generation
from hf_rocm_patches.hardware.kernels import built_architectures
from hf_rocm_patches.hardware.launch import is_first_on_its_node
from hf_rocm_patches.hardware.machine import worth_using
from hf_rocm_patches.hardware.masks import hides_every_gpu_on_purpose
from hf_rocm_patches.patches.torch._news import is_news

if TYPE_CHECKING:
    from hf_rocm_patches.problems import Problem


def warn_of_obstacle(patch_id: str, *, kernels_too: bool) -> bool:
    """Whether there is one."""
    for problem, is_of_this_process in _suspects(visible_gpus(), kernels_too):
        from hf_rocm_patches.problems import Setup

        setup = Setup.here(is_the_job=True)
        if first := problem.detected(setup):
            found = next((it for it in problem.findings(setup) if it.severity == "error"), first)
            if is_news(found.message) and (is_of_this_process or is_first_on_its_node()):
                message = " ".join(filter(None, [found.message, found.remedy.note]))
                caution(patch_id, message, here=True, then=found.remedy.to_paste(setup).introduced)
            return True
    return False


def _suspects(gpus: list[Gpu] | None, kernels_too: bool) -> Iterator[tuple["Problem", bool]]:
    """A healthy job loads no problem."""
    if gpus is None or (not gpus and hides_every_gpu_on_purpose(os.environ)):
        return
    # A job on the graphics card does not mind what becomes of the Ryzen's own graphics.
    used = [gpu for gpu in gpus if gpu.native_arch and gpu.native_arch in worth_using(gpus)]
    if not gpus or any(map(_is_misnamed, used)):
        from hf_rocm_patches.problems.kernels import WRONG_GFX_OVERRIDE

        yield WRONG_GFX_OVERRIDE, False
    if not gpus:
        from hf_rocm_patches.problems.masks import VISIBLE_DEVICES_STACKED

        yield VISIBLE_DEVICES_STACKED, True
    built = built_architectures() if kernels_too and is_first_on_its_node() else None  # It reads a large library.
    if built is not None and any(gpu.arch not in built for gpu in used):
        from hf_rocm_patches.problems.kernels import NO_KERNELS

        yield NO_KERNELS, False


def _is_misnamed(gpu: Gpu) -> bool:
    """A name that we do not know may suit a GPU that we do not know either."""
    return not same_generation(gpu.arch, str(gpu.native_arch)) if gpu.arch else gpu.native_arch in REAL_ISAS
