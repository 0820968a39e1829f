"""What our own entry point offers: the PATCH of every `patches/<library>/<name>.py`."""

import importlib
import pkgutil

from hf_rocm_patches import patches
from hf_rocm_patches.engine import Patch

_LIBRARIES = [
    importlib.import_module(found.name)
    for found in pkgutil.iter_modules(patches.__path__, f"{patches.__name__}.")
    if found.ispkg
]
PATCHES: list[Patch] = [
    importlib.import_module(f"{library.__name__}.{found.name}").PATCH
    for library in _LIBRARIES
    for found in pkgutil.iter_modules(library.__path__)
    if not found.name.startswith("_")
]
