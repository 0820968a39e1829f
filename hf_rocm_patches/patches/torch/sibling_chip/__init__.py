"""Most ROCm builds of torch have kernels for one RDNA2 chip, gfx1030. The others run its code as it is."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, inform
from hf_rocm_patches.hardware.topology import read_topology
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._cures import (
    Cure,
    Variables,
    hip_starters,
    is_traced,
    torch_has_started,
    variables_for,
)


def has_sibling_chip() -> bool:
    topology = read_topology()
    return any("gfx1030" < (gpu.native_arch or "") <= "gfx1036" for gpu in (topology.gpus if topology else ()))


def choose_override() -> Variables:
    if not has_sibling_chip():
        return {}
    from hf_rocm_patches.problems.kernels import NO_KERNELS

    if variables := variables_for(NO_KERNELS, PATCH.id):
        inform(PATCH.id, "torch has no kernels for this GPU, so it runs gfx1030's (HSA_OVERRIDE_GFX_VERSION=10.3.0)")
    return variables


def start_with_override(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = OVERRIDE.before_call(original, *args, **kwargs)
    if not is_traced() and torch_has_started():  # It would rename the GPUs of any program that this one starts.
        OVERRIDE.withdraw()
    return result


OVERRIDE = Cure(choose_override)
PATCH = Patch(
    id="sibling-chip",
    summary="Run gfx1030's kernels on the other RDNA2 chips",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPRODUCED,
    could_act=has_sibling_chip,
    when="on Linux, for a gfx1031 to gfx1036 that torch has no kernels for, where all visible GPUs are gfx103x",
    symptom="On an RX 6700 XT, 6600 or 6500 XT, a Steam Deck or a Ryzen's RDNA2 graphics, the first operation ends in "
    "a segmentation fault, `invalid device function`, or rocBLAS's `Cannot read TensileLibrary`.",
    cause="The wheel has no code for the chip. RDNA2 has one instruction set, but HIP loads only code that carries "
    "the chip's own name.",
    upstream="https://github.com/huggingface/sentence-transformers/issues/1809",
    on_import=OVERRIDE.decide,
    on_revert=OVERRIDE.withdraw,
    wraps=dict.fromkeys(hip_starters(only_if=has_sibling_chip), start_with_override),
)
