"""Operations that fail on a GPU that otherwise works, matrix products above all."""

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Setup,
    confirmed,
    documented,
    generic,
    hip_error,
    reported,
    rocm,
    vague,
)
from hf_rocm_patches.problems.common.companions import index_of
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.shared_messages import illegal_access, memory_fault


def _is_rdna4(setup: Setup) -> bool:
    return setup.has("gfx1200", "gfx1201")


def _without_hipblaslt(setup: Setup) -> Remedy:
    """torch chooses once for `addmm`, under either name, and once for the rest. rocBLAS then chooses again."""
    variables = {"DISABLE_ADDMM_CUDA_LT": "1", "DISABLE_ADDMM_HIP_LT": "1", "ROCBLAS_USE_HIPBLASLT": "0"}
    may_ignore = setup.torch is None or (2, 7) <= setup.torch.release[:2] <= (2, 11)
    if not (may_ignore and setup.torch and index_of(setup.torch)):  # AMD's own builds may heed it.
        variables = {"TORCH_BLAS_PREFER_HIPBLASLT": "0", **variables}
    note = "This uses rocBLAS instead, which may be slower."
    if may_ignore:
        note += (
            ' With torch 2.7 to 2.11, also call `torch.backends.cuda.preferred_blas_library("cublas")` at the top of '
            "the script, since no variable switches those."
        )
    return Remedy(f"{note} If it still fails, install another release of torch.", variables=variables)


HIPBLASLT_FAILS = Problem(
    id="hipblaslt-fails",
    summary="hipBLASLt has no working kernel for this GPU or this matmul",
    messages=[
        *rocm(
            "rocblaslt error: {Cannot read|Could not load}",
            "HIPBLAS_STATUS_… when calling `hipblasLt…",
            "HIPBLAS_STATUS_NOT_SUPPORTED when calling `HIPBLAS_STATUS_NOT_SUPPORTED",
            # With "an" it is a warning, after which torch falls back by itself.
            "Attempting to use hipBLASLt on a unsupported architecture",
        ),
        *rocm("hipModuleLoad failed: …hipblaslt"),
        *generic("CUBLAS_STATUS_… when calling `cublasLt…"),
        *vague(
            "rocblaslt error: ",
            "hipblaslt solution not found",
            "rocblaslt warning: No paths matched",
            "RuntimeError: HIPBLAS_STATUS_NOT_SUPPORTED",
        ),
        *memory_fault(_is_rdna4),
        *illegal_access(_is_rdna4),
    ],
    when="mostly on Radeons. The memory faults are on RDNA4, above all in training with LoRA",
    cause="torch sent a matmul to hipBLASLt, which has no kernel for it on this GPU or cannot load its kernels. On "
    "RDNA4, some of its kernels read past the end of a tensor.",
    check="The matmul is not in FP8 or int8, which have no other back end: run such a model in bf16 or fp16. A memory "
    "fault comes in a matmul, or names a kernel that starts with `Cijk`.",
    remedy=_without_hipblaslt,
    mended_by=("lora-gradients-rdna4",),
    probes=("matmul", "attention", "compile", "training"),
    sources=confirmed(
        "Comfy-Org/ComfyUI#3698",
        "ROCm/TheRock#754",
        "ROCm/TheRock#7699",
        "ROCm/rocm-libraries#7992",
        "pytorch/pytorch#138067",
        "pytorch/pytorch/blob/v2.7.0/aten/src/ATen/Context.h",
        "ROCm/rocm-libraries/blob/develop/projects/rocblas/library/src/include/handle.hpp",
        "pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/Blas.cpp",
    ),
)

ROCBLAS_CANNOT_ALLOCATE = Problem(
    id="rocblas-cannot-allocate",
    summary="rocBLAS cannot get its working memory",
    messages=[
        *rocm("HIPBLAS_STATUS_ALLOC_FAILED"),
        *generic("CUBLAS_STATUS_ALLOC_FAILED", "rocblas_status_memory_error"),
    ],
    when="on a nearly full GPU, and in batched solvers with large batches",
    cause="rocBLAS found no working memory: the GPU is full, or a batched solver has outgrown torch's workspace for "
    "it.",
    check="If even a small matmul fails on an idle GPU, the install is at fault: run `hf-rocm-patches doctor --probe`.",
    remedy="Free some of the GPU's memory, or use smaller batches.",
    sources=reported("pytorch/pytorch#193890", "ROCm/TheRock#1708"),
)

ROCBLAS_CALL_FAILS = Problem(
    id="rocblas-call-fails",
    summary="rocBLAS cannot run a matmul",
    messages=vague(
        "error: HIPBLAS_STATUS_{INTERNAL_ERROR|EXECUTION_FAILED}",
        "{HIPBLAS|CUBLAS}_STATUS_… when calling `{hipblas|cublas}{Sgemm|Gemm|Create}…",
        "rocBLAS error: Tensile solution found, but",
    ),
    when="on any GPU",
    cause="rocBLAS could not run this matmul. In the reports it has no working kernel for this GPU and dtype, but the "
    "message does not say why.",
    check="If a small matmul of the same dtype fails on an idle GPU, it is the kernels. This command tries that.",
    remedy=Remedy(
        "If its matmul fails, see `hf-rocm-patches explain no-kernels`, and unset any HSA_OVERRIDE_GFX_VERSION. If it "
        "passes, use a smaller batch, or find the fault with AMD_SERIALIZE_KERNEL=3.",
        command="hf-rocm-patches doctor --probe",
    ),
    sources=reported("ROCm/rocBLAS#1514", "ggml-org/llama.cpp#10234", "rocm-arch/rocm-arch#312"),
)

NO_GROUPED_GEMM = Problem(
    id="no-grouped-gemm",
    summary="This torch has no grouped matmul for ROCm",
    messages=rocm("grouped gemm is not supported on ROCM"),
    when="in mixture-of-experts models, with most builds before torch 2.10",
    cause="The model calls `torch._grouped_mm`, which this ROCm build of torch lacks.",
    remedy=lambda setup: install_torch(setup, "Install a newer torch, or have the model loop over its experts."),
    mended_by=("moe-grouped-mm", "moe-eager-experts"),
    sources=documented("pytorch/pytorch#161366", "pytorch/torchtitan#1523"),
)

NO_PCIE_ATOMICS = Problem(
    id="no-pcie-atomics",
    summary="The GPU's PCIe slot has no atomic operations",
    messages=[
        *hip_error("the operation cannot be performed in the present state"),
        *rocm(
            "HIP failure{|:} 'the operation cannot be performed in the present state",
            "Pcie atomics not enabled, hostcall not supported",
        ),
    ],
    when="on a Radeon in a slot behind the chipset, or in a virtual machine",
    applies=lambda setup: not setup.is_instinct and setup.system != "windows",
    cause="A kernel, often RCCL's, needs PCIe atomics, which this GPU's slot or hypervisor does not pass on.",
    check="The kernel's log says `PCIE atomic ops is not supported` of that GPU, and the traceback does not end in the "
    "capture of a graph.",
    remedy=Remedy(
        "Move the GPU that this names to a slot that is wired to the processor.",
        command="sudo dmesg | grep -i 'atomic ops'",
    ),
    sources=confirmed("ROCm/legacy-rocm-build#6520", "ROCm/legacy-rocm-build#2429"),
)
