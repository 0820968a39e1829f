"""For each new shape of convolution, MIOpen compiles and times every kernel that could do it."""

import os

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, inform, set_variable, take_back
from hf_rocm_patches.patches.torch import TORCH

FIND_MODE = "MIOPEN_FIND_MODE"


def skip_the_search() -> None:
    if _is_left_open():
        set_variable(FIND_MODE, "FAST")
        inform(PATCH.id, f"set {FIND_MODE}=FAST: convolutions start sooner, but may be slower or take more memory")


def _is_left_open() -> bool:
    return not (os.environ.get(FIND_MODE) or os.environ.get("MIOPEN_FIND_ENFORCE"))


PATCH = Patch(
    id="miopen-find-fast",
    summary="Let MIOpen choose a convolution's kernel without timing them all",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    opt_in=True,
    could_act=_is_left_open,
    when=f"where neither {FIND_MODE} nor MIOPEN_FIND_ENFORCE is set",
    symptom="The first image, video or audio clip of each size takes minutes, above all in a VAE on a Radeon.",
    cause="Where its databases lack a shape of convolution, MIOpen compiles and times the kernels that could do it.",
    upstream="https://github.com/ROCm/rocm-libraries/blob/develop/projects/miopen/docs/how-to/find-and-immediate.rst",
    on_import=skip_the_search,
    on_revert=lambda: take_back(FIND_MODE),
)
