"""A torch that is not for ROCm."""

from collections.abc import Iterator

from hf_rocm_patches.hardware import is_rocm_available, torch_build
from hf_rocm_patches.hardware.architectures import is_small_integrated
from hf_rocm_patches.hardware.machine import has_amd_gpu, working_architectures
from hf_rocm_patches.problems import Finding, Problem, Setup, Sign, documented, generic, rocm, unless
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.shared_messages import cuda_library_missing, torch_sees_no_gpu

_OTHER_TORCH = Sign(r"torch(?: version)?(?:: |==)\d[\w.]*\+(?:cu\d|cpu)")


def _detect_other_torch(setup: Setup) -> Iterator[Finding]:
    if is_rocm_available() or not has_amd_gpu(setup.topology):
        return
    build, architectures = torch_build(), working_architectures(setup.topology)
    fault = f"{build.version} is a {'CUDA' if build.cuda else 'CPU'} build" if build else "is not installed"
    # Beside an NVIDIA card, a CUDA build is a choice, and a Ryzen's own graphics are not what the job is meant for.
    is_small = bool(architectures) and all(map(is_small_integrated, architectures))
    chosen = setup.nvidia and ((build and build.cuda) or is_small)
    unidentified = setup.topology is None and not any(architectures)  # Windows lists GPUs that ROCm cannot use, too.
    message = f"There are AMD GPUs, but torch {fault}."
    if chosen:
        message += " Replace it as below only if the job is not meant for the NVIDIA GPU."
    yield Finding("info" if chosen or unidentified else "error", message)


NOT_A_ROCM_TORCH = Problem(
    id="not-a-rocm-torch",
    summary="torch is a CUDA or CPU build",
    messages=[
        *generic(
            "Found no NVIDIA driver",
            "libcu….so.*[0-9] not found in the system path",
            "Torch not compiled with CUDA enabled",
            "The NVIDIA driver on your system is too old",
            "PyTorch is not linked with support for cuda devices",
            "Cannot initialize CUDA without ATen_cuda library",
            "module 'torch._C' has no attribute '_cuda_{setDevice|getDeviceCount|getDevice}'",
            "Could not run 'aten::empty{.memory_format|_strided}' with arguments from the 'CUDA' backend",
        ),
        *unless("CUDA failed with error", generic("CUDA driver version is insufficient for CUDA runtime version")),
        *cuda_library_missing("torch.__init__"),
        *rocm("lib{torch|c10}_hip.so: cannot open shared object file", only=lambda setup: setup.rocm is None),
        *torch_sees_no_gpu(lambda setup: setup.rocm is None),
        *generic(
            "No CUDA GPUs are available",
            "ProcessGroupNCCL is only supported with GPUs, no GPUs found",
            "libbitsandbytes_cpu.so: {cannot open|undefined symbol}",
            "not available in CPU-only version of bitsandbytes",
            only=lambda setup: _OTHER_TORCH(setup) and setup.rocm is None,
        ),
    ],
    when="after `pip install torch`, or any install that upgraded torch from the default index",
    cause="The job's torch is a CUDA or CPU build, which cannot use an AMD GPU.",
    check="`torch.version.hip` is None in the job's Python, and the job is meant for an AMD GPU.",
    detect=_detect_other_torch,
    on_any_torch=True,
    finding_id="torch-build",
    remedy=lambda setup: install_torch(setup, "Install a ROCm build into the job's Python."),
    sources=documented("pytorch/pytorch#51213", "YanWenKun/ComfyUI-Docker#187"),
)
