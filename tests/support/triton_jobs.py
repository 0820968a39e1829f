"""Triton, in the release that goes with the installed torch, on a faked GPU."""

from hf_rocm_patches.patches.triton._reproduction import fake_driver, use_empty_cache
from tests.support.gpu_identities import listen
from tests.support.interpreters import interpreter

TRITON = "triton==3.7.1"


def with_triton(rocm_torch):
    return interpreter(TRITON, preload=("torch._inductor.runtime.triton_heuristics",), path=[rocm_torch])


def start(architecture, patch_id):
    """Returns the module of kernels, and what the patch has said."""
    use_empty_cache()
    fake_driver(architecture)
    from hf_rocm_patches.patches.triton import _reproduction_kernels

    return _reproduction_kernels, listen(patch_id)
