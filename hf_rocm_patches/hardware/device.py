"""The architecture of a GPU as torch reports it."""

import sys
from typing import Any

from hf_rocm_patches.hardware.architectures import Architecture, architecture_named


def device_architecture(device: Any = None) -> Architecture | None:
    """None without a GPU, or for one that the table lacks.

    This starts HIP, after which forked children cannot use it. Call it only where the wrapped code uses the GPU anyway.
    """
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(torch.cuda.current_device() if device is None else device)
    return architecture_named(getattr(properties, "gcnArchName", None))
