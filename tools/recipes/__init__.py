"""What a library's releases need beside them, where their own metadata does not say. One module per library.

A module may define:
- `companions(version) -> list[str]`: requirements to install beside that release.
- `DEFAULT`: the release to use when another library's reproducer requires this one and it is not installed.
- `UNUSED`: requirements in its metadata that are not worth installing.
"""

import importlib
import importlib.util
from typing import Any

from packaging.utils import canonicalize_name


def from_recipe(library: str, name: str, default: Any) -> Any:
    module = f"{__name__}.{canonicalize_name(library).replace('-', '_')}"
    return getattr(importlib.import_module(module), name, default) if importlib.util.find_spec(module) else default
