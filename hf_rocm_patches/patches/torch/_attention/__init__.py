"""What the attention patches share: their place in torch's dispatcher, and attention computed in blocks.

The modules in here import torch, so a declaration loads them only on a machine where its patch could act.
"""

import sys


def uninstall(patch_id: str) -> None:
    if dispatch := sys.modules.get(f"{__name__}.dispatch"):
        dispatch.remove(patch_id)
