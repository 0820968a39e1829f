"""Does what hf_rocm_patches.pth does, for `hf-rocm-patches run`, which puts this folder on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]

# The command may start any Python, such as the system's old one.
if sys.version_info >= (3, 10):  # noqa: UP036
    if PathFinder.find_spec("hf_rocm_patches") is None:
        # Last, so that our requirements beside it shadow nothing that the container has.
        sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(_HERE))))
    import hf_rocm_patches._boot  # noqa: F401 - it installs the trigger

if __name__ == "sitecustomize" and PathFinder.find_spec(__name__) is not None:
    del sys.modules[__name__]
    __import__(__name__)  # The one that this file hid. It takes our place in sys.modules.
