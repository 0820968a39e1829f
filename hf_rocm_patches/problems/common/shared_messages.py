"""Messages that several causes print."""

from hf_rocm_patches.problems import Sign, Weight, always, generic, hip_error, rocm, unless, vague
from hf_rocm_patches.problems.common.messages import Message
from hf_rocm_patches.problems.common.setup import Condition
from hf_rocm_patches.problems.common.signs import HOST_LIBRARIES

_CRASHED_OFF_THE_GPU = Sign(
    r"dataloader worker \(pid",
    r"current thread .{0,60}most recent call first\):\n.{0,300}-packages."
    r"(?:pyarrow|pandas|numpy|scipy|datasets|tokenizers|sentencepiece|pil|cv2|av|decord|soundfile|h5py)\b",
)


def no_code_for_gpu(only: Condition = always, frame: str | None = None) -> list[Message]:
    descriptions = (
        "invalid device function",
        "no kernel image is available for execution",
        "device kernel image is invalid",
        "invalid kernel file",
    )
    return hip_error(*descriptions, only=only, frame=frame)


def no_code_in_any_words(only: Condition = always) -> list[Message]:
    return vague(
        "invalid device function",
        "no kernel image is available for execution",
        "device kernel image is invalid",
        only=lambda setup: only(setup) and not HOST_LIBRARIES(setup),
    )


def no_code_in_libraries(only: Condition = always) -> list[Message]:
    return rocm(
        "hipError{NoBinaryForGpu|InvalidDeviceFunction|InvalidImage|InvalidKernelFile|SharedObjectInitFailed}",
        "Unable to find code object for all current devices",
        "No compatible code objects found for",
        "HIP error: shared object initialization failed",
        "HIP failure{|:} 'invalid device function",
        "rocBLAS error: {Cannot read|Could not load} …TensileLibrary…",
        "{TensileLibrary|rocBLAS error: }…for GPU arch",
        only=lambda setup: only(setup) and not HOST_LIBRARIES(setup),
    )


def no_gpu(only: Condition = always) -> list[Message]:
    return [
        *rocm("No HIP GPUs are available", "hipErrorNoDevice", "no ROCm-capable device is detected", only=only),
        *rocm("Could not initialize Tensile host: No devices found", only=only),
        *generic(
            "No CUDA GPUs are available", "ProcessGroupNCCL is only supported with GPUs, no GPUs found", only=only
        ),
        *torch_sees_no_gpu(only),
    ]


def torch_sees_no_gpu(only: Condition = always) -> list[Message]:
    """What libraries say where `torch.cuda.is_available()` is False, whichever build torch is."""
    messages = generic(
        "Torch is not able to {use GPU|access CUDA}",
        "RuntimeError: 0 active drivers",
        "Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False",
        "No GPU {|or XPU |or Intel XPU }found. A GPU …is needed",
        "Unsloth cannot find any torch accelerator",
        "PyTorch build has no usable HIP accelerator",
        "Unsloth currently only works on NVIDIA, AMD and Intel GPUs",
        "FlashAttention… is not available on CPU",
        "Unable to proceed, no GPU resources available",
        only=only,
    )
    return [*messages, *unless("Ampere", generic("Your setup doesn't support bf16/gpu", only=only))]


def no_driver() -> list[Message]:
    return rocm(
        "ROCk module is NOT {loaded|live}",
        "Unable to open /dev/kfd read-write: No such file",
        'adding custom device "/dev/kfd": no such file',
    )


def monitor_finds_no_driver(only: Condition) -> list[Message]:
    return rocm(
        "Driver not initialized (amdgpu not found in modules)",
        "Drivers not loaded (amdgpu",
        "Unable to detect any GPU devices, check amdgpu version",
        "AmdSmiLibraryException: Error code: …AMDSMI_STATUS_DRIVER_NOT_LOADED",
        "/sys/module/amdgpu/initstate: No such file",
        only=only,
    )


def out_of_memory(only: Condition = always) -> list[Message]:
    return [
        *rocm("HIP out of memory", "hipErrorOutOfMemory", only=only),
        *generic("{CUDA|HIP error:|CUDA error:|ROCm error:|Malloc failed:|hipMalloc failed:} out of memory", only=only),
    ]


def memory_fault(only: Condition = always) -> list[Message]:
    faults = rocm(
        "Memory access fault by GPU",
        "Memory Fault Error [",
        "HSA_STATUS_ERROR_{MEMORY_APERTURE_VIOLATION|MEMORY_FAULT}",
        "[gfxhub…] …page fault",
        "GCVM_L2_PROTECTION_FAULT_STATUS",
        only=only,
    )
    return unless("ECC failure", faults)


def illegal_access(only: Condition = always) -> list[Message]:
    """A memory fault, as the next call to the runtime reports it."""
    reports = [
        *hip_error("an illegal memory access was encountered", only=only),
        *vague("illegal memory access was encountered", "hipErrorIllegalAddress", only=only),
    ]
    return unless("with 'CUDA error", reports)  # Unsloth quotes it, to say what it has avoided.


def gpu_hang(only: Condition = always) -> list[Message]:
    return rocm(
        "HW Exception by GPU node…GPU Hang",
        "MES {failed to respond to msg|might be in unrecoverable state}",
        "failed to remove hardware queue from MES",
        "amdgpu…{GPU reset begin|ring … timeout, signaled seq|qcm fence wait loop timeout expired}",
        "amdgpu…{device lost from bus|VRAM is lost due to GPU reset|Queue preemption failed|Failed to evict process}",
        only=only,
    )


def launch_failure() -> list[Message]:
    """What the runtime answers once the GPU has faulted or been reset."""
    return vague("error: unspecified launch failure", "hipErrorLaunchFailure")


def segfault(only: Condition = always) -> list[Message]:
    return generic(
        "Segmentation fault",
        "SIGSEGV",
        "segfault at … in libhsa-runtime64",
        "Windows fatal exception: access violation",
        "0xC0000005",
        "{code|code:|status} {3221225477|-1073741819}",
        weight=Weight.AFTERMATH,
        only=lambda setup: only(setup) and not _CRASHED_OFF_THE_GPU(setup),
    )


def not_a_number(only: Condition) -> list[Message]:
    return generic(
        "loss'{: |=| = }'nan",
        "loss'{: |=}'{0|0.0}', 'grad_norm'{: |=}'nan",
        "probability tensor contains either `inf`, `nan`",
        "invalid value encountered in cast",
        "A tensor with {all NaNs|NaNs} was produced",
        "loss is nan",
        only=only,
    )


def collective_timeout(only: Condition = always) -> list[Message]:
    return generic(
        "Watchdog caught collective operation timeout",
        "ProcessGroupNCCL's watchdog got stuck",
        weight=Weight.AFTERMATH,
        only=only,
    )


def cuda_library_missing(frame: str | None = None) -> list[Message]:
    libraries = (
        "{libcuda|libcudart|libnvrtc|libcublas|libcublasLt|libcudnn|libcufft|libcurand|libcusparse|libnvJitLink|"
        "libcusparseLt|libcupti|libnvToolsExt|libnppicc|libc10_cuda|libtorch_cuda|libtorch_cuda_cu|libtorch_cuda_cpp}"
    )
    messages = generic(f"{libraries}.so…: cannot open shared object file", frame=frame)
    # TensorFlow, which healthy jobs import for TensorBoard, looks for them and goes on.
    return unless("dlerror", messages)


def unloadable(package: str) -> list[Message]:
    """How a compiled package fails that was built for another torch, where its traceback shows which package it is."""
    others = generic(
        "undefined symbol",
        "DLL load failed while importing",
        "[WinError {126|127}]",
        "Could not load this library",
        "Could not find module '…' (or one of its dependencies)",
        frame=package,
    )
    return [*cuda_library_missing(package), *unless("Error loading", others)]  # That is torch's own loader.
