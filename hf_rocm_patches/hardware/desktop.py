"""Telling the processor's own small GPU from the discrete ones beside it."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from hf_rocm_patches.hardware.architectures import is_integrated, is_small_integrated
from hf_rocm_patches.hardware.masks import CUDA, HIP, ROCR
from hf_rocm_patches.hardware.topology import read_topology


class Desktop(NamedTuple):
    """GPUs as torch numbers them."""

    discrete: list[int]
    integrated: dict[int, str]
    """The architecture of each."""

    @property
    def gpu_count(self) -> int:
        return len(self.discrete) + len(self.integrated)

    @property
    def integrated_gpu(self) -> str:
        """For a message."""
        return "the integrated GPU, " + " and ".join(
            f"cuda:{index} ({name})" for index, name in self.integrated.items()
        )

    @property
    def discrete_gpus(self) -> str:
        """For a message."""
        return " and ".join(f"cuda:{index}" for index in self.discrete)

    @property
    def discrete_only(self) -> str:
        """The setting that hides the integrated GPU, for a message."""
        return f"{HIP}={','.join(map(str, self.discrete))}"


def mixed_desktop() -> Desktop | None:
    """None unless a small integrated GPU is visible beside a discrete one, and no variable has chosen among them.

    Without sysfs it asks torch, which starts HIP. Call it only where the wrapped code looks at the GPUs anyway.
    """
    if any(name in os.environ for name in (ROCR, HIP, CUDA)):
        return None
    topology = read_topology()
    # By the native architecture, since HSA_OVERRIDE_GFX_VERSION makes the two look alike.
    desktop = _sorted_out([gpu.native_arch for gpu in topology.usable_gpus] if topology else _names_from_torch())
    # The counts differ under a test's mock, and where a variable was removed after HIP had read it.
    return desktop if desktop and desktop.gpu_count == sys.modules["torch"].cuda.device_count() else None


def may_be_mixed_desktop() -> bool:
    """It never starts HIP, and so is True without sysfs."""
    topology = read_topology()
    return topology is None or _sorted_out([gpu.native_arch for gpu in topology.usable_gpus]) is not None


def _sorted_out(names: Sequence[str | None]) -> Desktop | None:
    small = {index: name for index, name in enumerate(names) if name and is_small_integrated(name)}
    if not small or not any(is_integrated(name) is False for name in names):
        return None
    return Desktop([index for index in range(len(names)) if index not in small], small)


def _names_from_torch() -> list[str | None]:
    cuda = sys.modules["torch"].cuda
    if (count := cuda.device_count()) < 2:
        return []
    try:
        return [
            str(getattr(cuda.get_device_properties(index), "gcnArchName", "")).partition(":")[0]
            for index in range(count)
        ]
    except (AssertionError, RuntimeError):  # A test's mock claims the GPUs, or the library is about to fail by itself.
        return []
