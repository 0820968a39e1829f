"""Extensions that are compiled on the machine, at install or on first use."""

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    unless,
    vague,
)
from hf_rocm_patches.problems.common.signs import MIOPEN_SPOKE, TRITON_BUILD

_HEADERS = "{hip/hip_runtime|hipblas|hipsparse|hipsolver|hipcub|hiprand|rocblas/|rocprim|thrust/}"
_CUDA_HEADERS = "{cuda|cuda_runtime|cuda_runtime_api|cuda_fp16|cuda_bf16|cublas_v2}.h"


ROCM_TOOLCHAIN_MISSING = Problem(
    id="rocm-toolchain-missing",
    summary="A build does not find ROCm's compiler and headers",
    messages=[
        *rocm(
            "No such file or directory: '…rocm…/{.info/version|bin/hipcc}…",
            "ROCM_HOME environment variable is not set",
            "cannot find ROCm device library",
            "Could not detect ROCm version",
            "cannot find -lamdhip64",
            "libamdhip64.so', needed by",
        ),
        *generic(f"{_HEADERS}…{{' file not found|.h: No such file|.hpp: No such file}}", only=TRITON_BUILD.is_absent),
        *vague("hipcc: {command not found|not found|No such file}"),
    ],
    when="when DeepSpeed, flash-attn or another extension is compiled",
    cause="The build needs ROCm's compiler, headers and libraries, which are not installed or not where it looks.",
    check="`hipcc --version` fails, or ROCM_HOME has no such file under it.",
    remedy="Install the development files of torch's ROCm release, and point ROCM_HOME and ROCM_PATH at them. With "
    "AMD's wheels they are `rocm[devel]`: run `rocm-sdk init`, and `rocm-sdk path --root` prints the folder.",
    sources=documented("deepspeedai/DeepSpeed#2080", "pytorch/pytorch#196503", "ROCm/TheRock#1894"),
)

BUILD_WANTS_CUDA = Problem(
    id="build-wants-cuda",
    summary="A package is being built for CUDA",
    messages=[
        *generic(
            "CUDA_HOME {environment variable is not set|is not set|does not exist}",
            "Cannot find CUDA_HOME",
            "No such file or directory: '…bin/nvcc",
            "for CUDA, but Pytorch … is installed without CUDA support",
            "error: {unknown argument|unknown argument:|unsupported option} "
            "'{--use_fast_math|--expt-relaxed-constexpr|--ptxas-options|-gencode}",
        ),
        *vague(f"error: {{'|}}{_CUDA_HEADERS}{{' file not found|: No such file}}"),
    ],
    when="when flash-attn, vLLM, xformers or another extension is compiled",
    cause="The build takes its CUDA path. Either it does not see your ROCm torch, since pip builds against a fresh "
    "torch from the default index, or this release of the package knows only CUDA's compiler.",
    check="`torch.version.hip` is set in your Python. If it is None, torch is the wrong build.",
    remedy="Install the package's newest release with `pip install --no-build-isolation`, with no CUDA toolkit on "
    "PATH. If it still asks for CUDA, look for a ROCm port or do without it: installing CUDA does not help.",
    sources=documented("vllm-project/vllm#38337", "facebookresearch/xformers#1162", "thu-ml/SageAttention#234"),
)

BUILD_SEES_NO_GPU = Problem(
    id="build-sees-no-gpu",
    summary="A build cannot tell which GPU to compile for",
    messages=rocm("cannot determine amdgcn architecture"),
    when="in a Dockerfile, and on a login node",
    applies=off_windows,
    cause="The package compiles for the GPU that it finds, and the compiler finds none.",
    remedy="Build where the GPU is visible, or name it, as in gfx942: most packages read PYTORCH_ROCM_ARCH, "
    "flash-attn reads GPU_ARCHS, and mamba HIP_ARCHITECTURES.",
    sources=confirmed("state-spaces/mamba#717"),
)

EXTENSION_DOES_NOT_COMPILE = Problem(
    id="extension-does-not-compile",
    summary="An extension's source does not compile for this ROCm or GPU",
    messages=vague(
        "error: command '…hipcc' failed",
        "{.hip|_hip.h|_hip.cuh|_hip.cpp}:…: {error|fatal error}: ",
        "{error|errors} generated when compiling for gfx…",
        only=MIOPEN_SPOKE.is_absent,
    ),
    when="when an extension that was written for CUDA is translated and compiled",
    cause="ROCm's compiler rejects the extension's source, which was not written for this ROCm release or this GPU. "
    "The first `error:` says what it lacks.",
    remedy="Build the package's newest release, or its ROCm port, with the ROCm release that it names. Set "
    "PYTORCH_ROCM_ARCH to your GPU's gfx name alone.",
    sources=reported("vllm-project/vllm#1313", "AutoGPTQ/AutoGPTQ#250"),
)

AITER_FOLDER_UNWRITABLE = Problem(
    id="aiter-folder-unwritable",
    summary="AITER cannot write to its folders",
    messages=rocm("{Permission denied|Read-only file system}: '…{aiter_configs|/aiter/jit|/.aiter}"),
    when="in a read-only container, or as another user than the image's",
    applies=off_windows,
    cause="AITER builds kernels in its own package's folder and keeps settings in /tmp/aiter_configs. This user may "
    "not write to the one that the message names.",
    remedy=Remedy(
        "This moves the builds. For /tmp/aiter_configs, which no variable moves, give the container a /tmp of its own.",
        folders=("AITER_JIT_DIR",),
    ),
    sources=documented("ROCm/aiter/blob/main/aiter/jit/core.py"),
)

AITER_CANNOT_BUILD = Problem(
    id="aiter-cannot-build",
    summary="AITER cannot build a kernel",
    messages=[
        *unless("Flash-Attention", rocm("One of GPU archs of … is invalid or not supported")),
        *rocm("Get GPU {arch|Compute Unit} from rocminfo failed"),
        *vague("build [module_…] under … failed", "failed {build jit|jit build} [module_…"),
    ],
    when="in vLLM, SGLang and flash-attn, which compile AITER's kernels on first use",
    cause="AITER could not compile a kernel: it does not know this GPU, cannot run rocminfo to ask, or its compiler "
    "failed.",
    check="The line itself, or the compiler's error above it, says which.",
    remedy=Remedy(
        "This runs vLLM and SGLang without AITER. Without rocminfo, set GPU_ARCHS to the GPU's gfx name.",
        variables={"VLLM_ROCM_USE_AITER": "0", "SGLANG_USE_AITER": "0"},
    ),
    sources=documented("ROCm/aiter/blob/main/aiter/jit/core.py", "ROCm/aiter#257"),
)
