"""Which variables a report names, and of which it may give the value."""

import os
import re
from collections.abc import Iterator

from hf_rocm_patches.doctor.anonymous import HIDDEN
from hf_rocm_patches.problems import Setup, setting
from hf_rocm_patches.problems.catalogue import PROBLEMS
from hf_rocm_patches.problems.common.messages import wordings

_RELEVANT = (
    r"(HIP|HIPBLASLT|HSA|ROCR|ROCM|ROCBLAS|AMD|GPU|MIOPEN|NCCL|RCCL|FI|CXI|CUDA|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO"
    r"|TRITON|BNB|FLASH_ATTENTION|DISABLE_ADDMM)_.*|HF_ROCM_PATCHES.*"
)
# Switches, numbers, devices, and the folders of libraries and caches. Whatever a remedy sets is harmless too.
_HARMLESS = (
    "HF_ROCM_PATCHES{|_DISABLE|_ENABLE|_LOG|_SYSROOT}",
    "{HIP|ROCR|CUDA}_VISIBLE_DEVICES",
    "{HIP|CUDA}_LAUNCH_BLOCKING",
    "{GPU_DEVICE_ORDINAL|GPU_MAX_HW_QUEUES|GPU_ARCHS|CUDA_DEVICE_MAX_CONNECTIONS|HIP_FORCE_DEV_KERNARG|HIP_PLATFORM}",
    "{ROCM|HIP}_{HOME|PATH|VERSION}",
    "LD_{LIBRARY_PATH|PRELOAD}",
    "HSA_{OVERRIDE_GFX_VERSION|ENABLE_SDMA|XNACK|USE_SVM|ENABLE_INTERRUPT}",
    "AMD_{LOG_LEVEL|SERIALIZE_COPY|DIRECT_DISPATCH}",
    "{ROCBLAS_USE_HIPBLASLT|ROCBLAS_LAYER|HIPBLASLT_ALLOW_TF32|HIPBLASLT_LOG_LEVEL}",
    "MIOPEN_{FIND_MODE|FIND_ENFORCE|DISABLE_CACHE|LOG_LEVEL|ENABLE_LOGGING|USER_DB_PATH|CUSTOM_CACHE_DIR}",
    "NCCL_{DEBUG|DEBUG_SUBSYS|NET|NET_PLUGIN|NET_GDR_LEVEL|NET_GDR_READ|SOCKET_IFNAME|SOCKET_FAMILY|ALGO|PROTO}",
    "NCCL_{P2P_LEVEL|SHM_DISABLE|CROSS_NIC|MIN_NCHANNELS|MAX_NCHANNELS|DMABUF_ENABLE|CUMEM_ENABLE}",
    "NCCL_IB_{DISABLE|HCA|GID_INDEX|TC|TIMEOUT}",
    "RCCL_{MSCCL|MSCCLPP}_ENABLE",
    "FI_{PROVIDER|LOG_LEVEL|CXI_ATS|CXI_DISABLE_HOST_REGISTER|CXI_RDZV_PROTO}",
    "PYTORCH_{ROCM_ARCH|TUNABLEOP_ENABLED|TUNABLEOP_TUNING|MIOPEN_SUGGEST_NHWC|NO_HIP_MEMORY_CACHING}",
    "TORCH_{NCCL_ASYNC_ERROR_HANDLING|NCCL_HIGH_PRIORITY|DISTRIBUTED_DEBUG|ROCM_FA_PREFER_CK|BLAS_PREFER_HIPBLASLT}",
    "FLASH_ATTENTION_TRITON_AMD_{ENABLE|AUTOTUNE}",
    "{BNB_ROCM_VERSION|TRITON_HOME|TRITON_HIP_LLD_PATH|SLURM_JOB_NUM_NODES}",
)


def listed_variables() -> Iterator[str]:
    """By name alone, unless the value is known to be harmless."""
    harmless = _harmless()
    for name in sorted(os.environ):
        if name in harmless:
            yield setting(name)
        elif re.fullmatch(_RELEVANT, name):
            yield f"{name}={HIDDEN}"


def private_values() -> list[str]:
    return [os.environ[name] for name in os.environ.keys() - _harmless()]


def _harmless() -> set[str]:
    remedies = [problem.usual_remedy(Setup()) for problem in PROBLEMS.values()]
    return {
        *(name for template in _HARMLESS for name in wordings(template)),
        *(name for remedy in remedies for name in (*remedy.variables, *remedy.folders)),
        *(name for name in os.environ if re.fullmatch(r"HSA_OVERRIDE_GFX_VERSION_\d+", name)),
    }
