"""For a job on Debian's stack: one small call into each library. An error has the library's own words."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

from tools.vgpu import hip

_ONE, _ZERO = byref(c_float(1)), byref(c_float(0))


class _Library:
    """Its functions raise for a status other than 0."""

    def __init__(self, name: str, describe: str, frame: str = "") -> None:
        self._library, self._describe, self._frame = hip.library(name), describe, frame

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise RuntimeError(self._frame + hip.words_for(status, getattr(self._library, self._describe)))

    def create(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle


def matmul() -> None:
    """rocBLAS loads this kernel from its folder of files for each architecture."""
    rocblas, plain, size = _Library("rocblas", "rocblas_status_to_string"), 111, 64
    handle, a, result = rocblas.create("rocblas_create_handle"), hip.malloc(), hip.malloc()
    rocblas.call("rocblas_sgemm", handle, plain, plain, size, size, size, _ONE, a, size, a, size, _ZERO, result, size)
    hip.synchronize()


def add() -> None:
    """This kernel is built into rocBLAS for a list of architectures, as torch's own are into torch."""
    rocblas, vector = _Library("rocblas", "rocblas_status_to_string"), hip.malloc()
    hip.library("rocblas").rocblas_saxpy(rocblas.create("rocblas_create_handle"), 64, _ONE, vector, 1, vector, 1)
    hip.call("hipGetLastError")
    hip.synchronize()


def convolution(side: int = 8) -> None:
    """MIOpen searches for the best kernel, and then dispatches it."""
    miopen, float32, workspace_size = _Library("MIOpen", "miopenGetErrorString"), 1, 1 << 24

    def tensor(*shape: int) -> tuple[c_void_p, c_void_p]:
        descriptor = miopen.create("miopenCreateTensorDescriptor")
        miopen.call("miopenSet4dTensorDescriptor", descriptor, float32, *shape)
        return descriptor, hip.malloc()

    handle, layer = miopen.create("miopenCreate"), miopen.create("miopenCreateConvolutionDescriptor")
    miopen.call("miopenInitConvolutionDescriptor", layer, 0, 0, 0, 1, 1, 1, 1)  # No padding, stride 1.
    inputs, output = (*tensor(1, 3, side, side), *tensor(4, 3, 3, 3), layer), tensor(1, 4, side - 2, side - 2)
    workspace, best = (hip.malloc(workspace_size), c_size_t(workspace_size)), ctypes.create_string_buffer(256)
    miopen.call(
        "miopenFindConvolutionForwardAlgorithm", handle, *inputs, *output, 1, byref(c_int()), best, *workspace, 0
    )
    miopen.call("miopenConvolutionForward", handle, _ONE, *inputs, c_int.from_buffer(best), _ZERO, *output, *workspace)
    hip.synchronize()


def communicators(*devices: int) -> None:
    """RCCL sets up one rank on each of these devices. Run it in a Container, which has only the loopback."""
    rccl, count = _Library("rccl", "ncclGetErrorString", "NCCL error: "), len(devices)
    rccl.call("ncclCommInitAll", (c_void_p * count)(), count, (c_int * count)(*devices))
