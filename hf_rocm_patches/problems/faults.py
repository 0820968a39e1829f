"""What any kernel or collective that goes wrong ends in. A change of kernel or firmware is advised last."""

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Setup,
    Sign,
    Weight,
    confirmed,
    documented,
    generic,
    hip_error,
    reported,
    rocm,
)
from hf_rocm_patches.problems.common.shared_messages import (
    collective_timeout,
    gpu_hang,
    illegal_access,
    launch_failure,
    memory_fault,
)
from hf_rocm_patches.problems.common.signs import CRAY_NODE, HAS_SLINGSHOT
from hf_rocm_patches.problems.common.strix_halo import KERNELS_WITH_FIXES, is_strix_halo_on_linux

# The scheduler and the command processor run firmware, and none of the job's kernels.
_SCHEDULER_FAILED = Sign(r"mes failed to respond", r"mes might be in unrecoverable")
_COMMAND_PROCESSOR_FAULTED = Sign(r"utcl2 client id: cp[cf]\b")
_STOP_AT_FAULT = {"AMD_SERIALIZE_KERNEL": "3", "PYTHONFAULTHANDLER": "1"}


def _update_driver(setup: Setup) -> Remedy:
    if setup.system == "linux":
        return Remedy(
            "No remedy is known for every GPU. `hf-rocm-patches doctor --probe` shows whether it hangs without the "
            "job, and looks for a variable that cures it. Last, update the kernel and linux-firmware."
        )
    return Remedy(
        "Update the Adrenalin driver. Windows also resets a GPU whose kernel runs for seconds: try smaller inputs."
    )


GPU_MEMORY_FAULT = Problem(
    id="gpu-memory-fault",
    summary="A kernel touched memory that is not its own",
    messages=[*memory_fault(), *illegal_access(), *launch_failure()],
    when="on any GPU",
    cause="A GPU kernel read or wrote outside its memory. The message does not say why: an index out of range, a bug "
    "in a library's kernel, or the driver.",
    check="If `hf-rocm-patches doctor --probe` faults too, it is the set-up and not the job.",
    remedy=Remedy(
        "Run again with this, which is slow but stops at the guilty operation. If that is another one each time, "
        "suspect the kernel's driver and the firmware.",
        variables=_STOP_AT_FAULT,
    ),
    sources=reported("iree-org/iree#19564", "ROCm/legacy-rocm-build#5824"),
)

KERNEL_ASSERTION_FAILED = Problem(
    id="kernel-assertion-failed",
    summary="An assertion failed inside a GPU kernel",
    messages=[
        *rocm("HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in a hardware exception"),
        *rocm("HIP error: device-side assert triggered"),
    ],
    when="where an NVIDIA GPU would say `device-side assert triggered`",
    cause="A kernel stopped itself, as it does at a failed check, such as for a token or label out of range.",
    check="The same step on the CPU gives a readable error. If it passes there, suspect the build's kernels.",
    remedy=Remedy(
        "Run again with this, which is slow but stops at the guilty operation, and look at its inputs.",
        variables=_STOP_AT_FAULT,
    ),
    sources=reported("pytorch/pytorch!173791"),
)

STRIX_HALO_KERNEL_OR_FIRMWARE = Problem(
    id="strix-halo-kernel-or-firmware",
    summary="Strix Halo faults or hangs with some kernels and firmware",
    messages=[*memory_fault(), *illegal_access(), *gpu_hang(), *launch_failure()],
    when="on gfx1151, on Linux",
    applies=is_strix_halo_on_linux,
    likelier=lambda setup: _SCHEDULER_FAILED(setup) or _COMMAND_PROCESSOR_FAULTED(setup),
    cause="Strix Halo faults or hangs with MES firmware 0x83 (linux-firmware 20251125), and with kernels that lack "
    "AMD's fixes for it.",
    check="`sudo grep MES /sys/kernel/debug/dri/*/amdgpu_firmware_info` shows 0x83, or `uname -r` is older than the "
    "kernels that the remedy names.",
    remedy=f"Use newer firmware, and {KERNELS_WITH_FIXES}. Leave out amdgpu-dkms. With firmware 0x80, the kernel "
    "parameter amdgpu.cwsr_enable=0 has stopped the hangs.",
    sources=confirmed(
        "ROCm/legacy-rocm-build#5724", "kyuz0/amd-strix-halo-toolboxes#45", "ROCm/legacy-rocm-build#5499"
    ),
)

RADEON_KERNEL_OR_FIRMWARE = Problem(
    id="radeon-kernel-or-firmware",
    summary="A Radeon faults with some kernels and firmware",
    messages=[*memory_fault(), *illegal_access()],
    when="on RDNA GPUs other than Strix Halo, on Linux",
    applies=lambda setup: setup.is_rdna and setup.system == "linux" and not setup.has("gfx1151"),
    likelier=_COMMAND_PROCESSOR_FAULTED,
    cause="Some releases of the kernel's driver and of the firmware make the GPU fault in correct programs.",
    check="The fault began with an update of the system, or comes at a different step each time.",
    remedy="Start the kernel that last worked, or update the kernel and linux-firmware. One report had faults with "
    "Linux 6.18.3 to 6.18.6, and none with 6.17.9. In others, the kernel parameter amdgpu.cwsr_enable=0 stopped them.",
    sources=reported("ROCm/amdgpu#204", "ROCm/TheRock#1271", "ROCm/TheRock#1795"),
)

GPU_HANG = Problem(
    id="gpu-hang",
    summary="The GPU stopped answering",
    messages=[*gpu_hang(), *launch_failure()],
    when="mostly on integrated GPUs",
    cause="The GPU stopped answering and the driver reset it. Reports point to its firmware or the kernel's driver.",
    check="`sudo dmesg`, or Windows' Event Viewer, says that the GPU did not respond or was reset.",
    remedy=_update_driver,
    sources=reported("ROCm/legacy-rocm-build#5724", "ROCm/legacy-rocm-build#5499", "ROCm/legacy-rocm-build#2335"),
)

GPU_MEMORY_DAMAGED = Problem(
    id="gpu-memory-damaged",
    summary="The GPU found an error in its memory that it cannot correct",
    messages=[
        *rocm("Memory access fault by GPU…ECC failure", "amdgpu…uncorrectable hardware error(ERREVENT"),
        *hip_error("uncorrectable ECC error encountered"),
    ],
    when="on GPUs with ECC memory",
    cause="The hardware reports an uncorrectable error, which is no fault of the job's.",
    remedy="Run on another GPU or node, and tell whoever looks after this one.",
    sources=documented("ROCm/ROCR-Runtime/blob/60a459b7713e/runtime/hsa-runtime/core/runtime/runtime.cpp"),
)

LAUNCH_TOO_LARGE = Problem(
    id="launch-too-large",
    summary="A kernel was launched with more threads than HIP allows",
    messages=[
        *hip_error("invalid configuration argument"),
        *rocm("Failed to launch kernel: invalid configuration argument", "hipErrorInvalidConfiguration"),
    ],
    when="with very large tensors, as in upsampling and in a vision model's first layer",
    cause="HIP refused the size of a kernel's launch. It allows fewer than 2^32 threads in a dimension, a limit that "
    "kernels written for CUDA can pass. An empty tensor can cause it too.",
    check="The same step passes with a smaller batch or image.",
    remedy="Use smaller batches or tiles, or a newer release of the library whose kernel it is.",
    sources=documented("pytorch/pytorch#180310", "ROCm/rocm-systems#2374", "ROCm/MIOpen#3492"),
)

RUNTIME_OUT_OF_RESOURCES = Problem(
    id="runtime-out-of-resources",
    summary="ROCm's runtime found no memory for itself",
    messages=rocm(
        "aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES",
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES: … Available Free mem",
    ),
    when="where the job has nearly filled the GPU's memory",
    cause="The runtime could not allocate what a kernel launch needs, most often since the GPU's memory is full.",
    check="The message's `Available Free mem` is near 0.",
    remedy="Leave some memory free: use a smaller batch, or `torch.cuda.set_per_process_memory_fraction(0.9)`. In "
    "vLLM lower `--gpu-memory-utilization`, and in SGLang `--mem-fraction-static`.",
    sources=reported("JuliaGPU/AMDGPU.jl#844", "sgl-project/sglang#25797"),
)

COLLECTIVE_TIMED_OUT = Problem(
    id="collective-timed-out",
    summary="A rank never joined a collective",
    messages=collective_timeout(HAS_SLINGSHOT.is_absent),
    likelier=CRAY_NODE,  # A host's name alone is too little to put its network first.
    when="with several GPUs",
    cause="The ranks waited in vain for one of them. The message does not say why: it may have died, be slow or be in "
    "another collective, or RCCL may have hung.",
    check="No rank's log has an earlier error. If `hf-rocm-patches doctor --probe` hangs too, it is the set-up.",
    remedy=Remedy(
        "Run again with this, which names the late rank and shows RCCL's warnings. If the very first collective "
        "hangs, see `hf-rocm-patches explain iommu-not-passthrough`.",
        variables={"TORCH_NCCL_DESYNC_DEBUG": "1", "NCCL_DEBUG": "WARN"},
    ),
    sources=reported("https://pytorch.org/docs/stable/torch_nccl_environment_variables.html"),
)

RCCL_CALL_FAILED = Problem(
    id="rccl-call-failed",
    summary="A call failed inside RCCL",
    messages=generic(
        "NCCL error…{unhandled cuda error|unhandled system error|internal error|invalid usage}",
        "nccl{UnhandledCuda|System|Internal}Error: ",
        weight=Weight.AFTERMATH,
    ),
    when="with several GPUs",
    cause="Something failed inside RCCL, such as a call to HIP or to the system. The message does not say what: RCCL "
    "prints that only when it is asked to.",
    remedy=Remedy(
        "Run again with this, and give the new log to `hf-rocm-patches explain --log`. If the failure came with an "
        "update, go back to the build that worked. In a container, a system error often means that /dev/shm is too "
        "small.",
        variables={"NCCL_DEBUG": "WARN"},
    ),
    sources=reported("kyuz0/amd-r9700-vllm-toolboxes#13", "ROCm/rccl#1454"),
)
