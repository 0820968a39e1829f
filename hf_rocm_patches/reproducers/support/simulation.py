"""Faking the hardware's identity, and nothing of the libraries. Call these before the library is imported."""

from types import SimpleNamespace
from typing import Any

from hf_rocm_patches.hardware import Architecture, device_architecture, is_rocm_available

simulated: list[str] = []
"""What this process has faked so far. `verify` reports it."""


def real_amd_gpu() -> Architecture | None:
    """The architecture of this machine's own AMD GPU, if the table has it. Starts HIP."""
    import torch  # noqa: F401 - device_architecture never imports it

    return device_architecture() if is_rocm_available() and not simulated else None


def ensure_rocm_build() -> None:
    """Use a real ROCm build as it is, and make any other look like one."""
    if not is_rocm_available():
        fake_rocm_build()


def fake_rocm_build(*, hip: str = "7.1.25424", rocm: str | None = "7.1.0", version: str | None = None) -> None:
    """Make this process's torch say that it is a ROCm build. `version` changes `torch.version.__version__` alone."""
    import torch

    torch.version.hip, torch.version.rocm, torch.version.cuda = hip, rocm, None
    torch.version.__version__ = version or torch.version.__version__
    simulated.append("a ROCm build")


def fake_gpu(name: str, *, count: int = 1, **properties: Any) -> None:
    """Make torch report `count` GPUs of the architecture `name`, such as "gfx90a". Nothing can be computed on them."""
    import torch

    ensure_rocm_build()
    major, minor = int(name[3:-2]), int(name[-2], 16)
    identity = {
        "name": f"AMD {name}",
        "gcnArchName": f"{name}:sramecc+:xnack-" if major == 9 else name,
        "major": major,
        "minor": minor,
        "total_memory": 64 << 30,
        "multi_processor_count": 104,
        "warp_size": 64 if major == 9 else 32,
    }
    device = SimpleNamespace(**identity | properties)
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: count
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda *_, **__: (major, minor)
    torch.cuda.get_device_properties = lambda *_, **__: device
    simulated.append(name)
