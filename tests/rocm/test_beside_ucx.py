"""UCX takes four of the five fatal signals as soon as MPI's libraries load it."""

import signal

import pytest

from tests.support.interpreters import run_python
from tests.support.torch_jobs import built_torch
from tools.vgpu.stacks import conda_forge

__all__ = ["built_torch"]


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT])
def test_a_crash_leaves_python_s_stack_and_whatever_ucx_reports(built_torch, number):
    code = f"""
        import ctypes, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.CDLL("{conda_forge().folder}/lib/libucs.so.0")
        import torch
        signal.raise_signal({number.value})
    """
    # UCX's own default, which conda-forge changes.
    stock, ours = (
        run_python(code, path=[built_torch], check=False, UCX_HANDLE_ERRORS="bt", HF_ROCM_PATCHES=on) for on in (0, 1)
    )
    assert stock.returncode == ours.returncode == -number
    assert ("Caught signal" in stock.stderr) == ("Caught signal" in ours.stderr) == (number == signal.SIGSEGV)
    assert "in <module>" in ours.stderr and "in <module>" not in stock.stderr
