"""Whether patches reach this interpreter without a call to `apply()`."""

import os
import site
import sys
from collections.abc import Mapping


def switched_off() -> bool:
    return os.environ.get("HF_ROCM_PATCHES", "").strip().lower() in ("0", "false", "off", "no")


def why_not_automatic() -> str | None:
    """None where automatic activation is in effect."""
    if switched_off():
        return f"HF_ROCM_PATCHES is set to {os.environ['HF_ROCM_PATCHES'].strip()}"
    if any(getattr(finder, "__module__", None) == "hf_rocm_patches._boot" for finder in sys.meta_path):
        return None
    if sys.flags.no_site:
        return "Python was started with -S, so it reads no .pth file"
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    if any(os.path.exists(os.path.join(folder, "hf_rocm_patches.pth")) for folder in folders):
        return "hf_rocm_patches.pth is installed, but was switched off, failed or was missing when Python started"
    return "hf_rocm_patches.pth is in none of this Python's site-packages folders"


def activating_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """`environment`, changed so that every Python started in it installs the trigger, .pth file or not."""
    startup = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup", "site")
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, [startup, environment.get("PYTHONPATH")]))}
