"""What torch was built for and which GPUs are here. Knows no patch, and never imports torch or starts HIP."""

from hf_rocm_patches.hardware.architectures import ARCHITECTURES, Architecture, Fp8, architecture_named
from hf_rocm_patches.hardware.build import TorchBuild, is_amdsmi_available, is_rocm_available, torch_build
from hf_rocm_patches.hardware.device import device_architecture

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "Fp8",
    "TorchBuild",
    "architecture_named",
    "device_architecture",
    "is_amdsmi_available",
    "is_rocm_available",
    "torch_build",
]
