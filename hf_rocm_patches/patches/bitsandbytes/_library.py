"""The native library that bitsandbytes has loaded, and the GPUs on which it cannot launch a kernel."""

import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.hardware.modules import namespace_of

_STOPS_AT_FIRST_GAP = (7, 2)
"""From this release, HIP loads a library's code for one GPU after another, and gives up at the first that it lacks."""


def loaded_library() -> Any:
    """None until bitsandbytes has chosen."""
    return namespace_of("bitsandbytes.cextension").get("lib")


def file_of(library: Any) -> Path:
    # The stand-in for a library that failed to load answers every getattr.
    return Path(getattr(vars(library).get("_lib"), "_name", ""))


def is_unusable_somewhere() -> bool:
    return bool(_obstacles(loaded_library()))


def why_unusable(device_index: int | None = None) -> str | None:
    """On this GPU, or the current one. In words that follow "bitsandbytes"."""
    if not (obstacles := _obstacles(loaded_library())):
        return None
    return obstacles.get(sys.modules["torch"].cuda.current_device() if device_index is None else device_index)


@functools.cache
def _obstacles(library: Any) -> Mapping[int, str]:
    """bitsandbytes has started HIP by now, and asked it about every GPU."""
    torch = sys.modules["torch"]
    if library is None or not is_rocm_available() or not torch.cuda.is_available():
        return {}
    devices = range(torch.cuda.device_count())
    if not library.compiled_with_cuda:
        return dict.fromkeys(devices, f"has no library that loads into this torch's HIP {torch.version.hip}")
    from hf_rocm_patches.hardware.offload_bundles import architectures_in

    if (covered := architectures_in(file_of(library))) is None:
        return {}
    names = {index: torch.cuda.get_device_properties(index).gcnArchName.partition(":")[0] for index in devices}
    file = file_of(library).name
    obstacles = {index: f"has no kernels for {name} in {file}" for index, name in names.items() if name not in covered}
    if obstacles and sys.modules["bitsandbytes.cuda_specs"].get_cuda_version_tuple() >= _STOPS_AT_FIRST_GAP:
        first = min(obstacles)
        why = f"{obstacles[first]}, and HIP loads none for later GPUs unless HIP_VISIBLE_DEVICES hides that one"
        return dict.fromkeys(devices[first:], why) | obstacles
    return obstacles
