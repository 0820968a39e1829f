"""For a job on the rig: HIP through ctypes, where torch would call it from C++. Importing this does not start HIP."""

import ctypes
import functools
import re
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Any

_ATTRIBUTES = {"major": 23, "minor": 61, "multi_processor_count": 63, "warp_size": 87}
_KERNEL = b'extern "C" __global__ void add_one(float *x) { x[threadIdx.x] += 1; }'


@functools.cache
def library(name: str) -> Any:
    return ctypes.CDLL(f"lib{name}.so", ctypes.RTLD_GLOBAL)


def words_for(status: int, function: Any) -> str:
    function.restype = c_char_p
    return function(status).decode()


def call(name: str, *arguments: object) -> None:
    """An error has HIP's own words, in an imitation of torch's frame."""
    runtime = library("amdhip64")
    if status := getattr(runtime, name)(*arguments):
        raise RuntimeError(f"HIP error: {words_for(status, runtime.hipGetErrorString)}")


def device_count() -> int:
    """0 where HIP fails, as in torch."""
    count = c_int()
    return 0 if library("amdhip64").hipGetDeviceCount(byref(count)) else count.value


def current_device() -> int:
    index = c_int()
    call("hipGetDevice", byref(index))
    return index.value


def properties(index: int = 0) -> SimpleNamespace:
    """With the names that torch gives them, and `pci`."""
    block, pci, memory = ctypes.create_string_buffer(4096), ctypes.create_string_buffer(32), c_size_t()
    call("hipGetDevicePropertiesR0600", block, index)
    call("hipDeviceGetPCIBusId", pci, len(pci), index)
    call("hipDeviceTotalMem", byref(memory), index)
    found = SimpleNamespace(name=block.value.decode(), pci=pci.value.decode(), total_memory=memory.value)
    found.gcnArchName = re.findall(rb"gfx[^\0]*", block.raw[256:])[0].decode()  # Its offset differs by release.
    for name, attribute in _ATTRIBUTES.items():
        value = c_int()
        call("hipDeviceGetAttribute", byref(value), attribute, index)
        setattr(found, name, value.value)
    return found


def devices() -> list[tuple[str, str]]:
    """The architecture and the PCI address of each, in HIP's order."""
    return [(it.gcnArchName.partition(":")[0], it.pci) for it in map(properties, range(device_count()))]


def malloc(size: int = 1 << 20) -> c_void_p:
    pointer = c_void_p()
    call("hipMalloc", byref(pointer), c_size_t(size))
    return pointer


def synchronize() -> None:
    call("hipDeviceSynchronize")


def compile_kernel(architecture: str) -> bytes:
    compiler, program, size = library("hiprtc"), c_void_p(), c_size_t()
    compiler.hiprtcCreateProgram(byref(program), _KERNEL, b"add_one.hip", 0, None, None)
    if status := compiler.hiprtcCompileProgram(program, 1, (c_char_p * 1)(f"--offload-arch={architecture}".encode())):
        raise RuntimeError(words_for(status, compiler.hiprtcGetErrorString))
    compiler.hiprtcGetCodeSize(program, byref(size))
    code = ctypes.create_string_buffer(size.value)
    compiler.hiprtcGetCode(program, code)
    return code.raw


def launch(built_for: str | None = None, block: int = 64) -> None:
    """Compiles, loads and dispatches the kernel `add_one` on the current device."""
    module, function, data = c_void_p(), c_void_p(), malloc()
    code = compile_kernel(built_for or properties(current_device()).gcnArchName)
    call("hipModuleLoadData", byref(module), code)
    call("hipModuleGetFunction", byref(function), module, b"add_one")
    call("hipModuleLaunchKernel", function, 1, 1, 1, block, 1, 1, 0, None, (c_void_p * 1)(ctypes.addressof(data)), None)
    synchronize()


def attach_torch() -> None:
    """Makes `torch.cuda` ask HIP about the devices, which starts HIP only then. Tensors cannot go to them."""
    import torch

    def index_of(device: Any) -> int:
        device = getattr(device, "idx", device)  # bitsandbytes passes a `torch.cuda.device`.
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return current_device() if index is None else index

    def of(device: Any = None) -> SimpleNamespace:
        return properties(index_of(device))

    torch.cuda.is_available = lambda: device_count() > 0
    torch.cuda.device_count = device_count
    torch.cuda.current_device = current_device
    torch.cuda.set_device = lambda device: call("hipSetDevice", index_of(device))
    torch.cuda.get_device_properties = of
    torch.cuda.mem_get_info = lambda device=None: (of(device).total_memory,) * 2
    torch.cuda.memory_allocated = torch.cuda.memory_reserved = lambda device=None: 0
    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")
    torch.cuda.get_device_capability = lambda device=None: (of(device).major, of(device).minor)
    torch._C._cuda_getCurrentRawStream = lambda _: 0
