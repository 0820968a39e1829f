"""bitsandbytes 0.49 asks rocminfo for the warp size, and without it assumes 64, which is wrong on a Radeon."""

import sys

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, inform
from hf_rocm_patches.hardware import device_architecture
from hf_rocm_patches.patches.bitsandbytes import BITSANDBYTES


def accept_blocks_of_64() -> None:
    """The GPU backend's copy of the flag decides only what it refuses. The other copies choose the default size."""
    backend = sys.modules.get("bitsandbytes.backends.cuda.ops")
    if getattr(backend, "ROCM_WARP_SIZE_64", False) and _all_gpus_have_warps_of_32():
        vars(backend)["ROCM_WARP_SIZE_64"] = False
        inform(PATCH.id, "bitsandbytes took this GPU's warps for 64 wide and not 32. It now accepts blocks of 64")


def _all_gpus_have_warps_of_32() -> bool:
    """Importing bitsandbytes has started HIP."""
    gpus = [device_architecture(index) for index in range(sys.modules["torch"].cuda.device_count())]
    return all(gpu and gpu.capability[0] > 9 for gpu in gpus)


PATCH = Patch(
    id="bnb-warp-size",
    summary="Let bitsandbytes use 4-bit blocks of 64 on a Radeon without rocminfo",
    library=BITSANDBYTES,
    releases=Releases(since="0.49.0", fixed_in="0.49.2"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    on_import=accept_blocks_of_64,
    when="on a Radeon, where rocminfo is missing or describes another GPU",
    symptom=(
        "On a Radeon without `rocminfo`, as on Windows and in slim containers, bitsandbytes refuses blocks of 64, "
        "which nearly every 4-bit checkpoint has."
    ),
    cause="bitsandbytes reads the warp size from `rocminfo`, and assumes 64 where that fails. A Radeon's is 32.",
    upstream="https://github.com/unslothai/unsloth/issues/6127",
)
