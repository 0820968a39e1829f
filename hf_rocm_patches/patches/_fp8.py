"""What the patches share that keep a library from choosing an FP8 kernel which the GPU lacks."""

from typing import Any

from hf_rocm_patches.hardware import Fp8, device_architecture

SCALED_MM_REFUSED = r"torch\._scaled_mm is only supported on CUDA devices with compute capability"
"""torch's error at the first FP8 matmul, whichever library chose it."""


def gpu_without_fp8() -> str | None:
    """The current GPU's architecture, if the table says that it has no FP8 in either format. Starts HIP."""
    architecture = device_architecture()
    return architecture.name if architecture and architecture.fp8 is None else None


def gpu_without_e4m3fn(device: Any = None) -> str | None:
    """Like `gpu_without_fp8`, for kernels that hard-code the OCP format: gfx942 has only fnuz."""
    architecture = device_architecture(device)
    return architecture.name if architecture and architecture.fp8 is not Fp8.OCP else None
