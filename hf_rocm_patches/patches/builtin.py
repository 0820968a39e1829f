"""What our own entry point offers: the PATCH of every `patches/<library>/<name>.py`."""

import importlib
import os
import pkgutil

from hf_rocm_patches.engine import Patch

_HERE = os.path.dirname(__file__)
_MODULES = [
    f"{__package__}.{library.name}.{module.name}"
    for library in pkgutil.iter_modules([_HERE])
    if library.ispkg
    for module in pkgutil.iter_modules([os.path.join(_HERE, library.name)])
    if not module.name.startswith("_")
]
DECLARATIONS: dict[str, Patch] = {name: importlib.import_module(name).PATCH for name in _MODULES}
PATCHES = list(DECLARATIONS.values())
