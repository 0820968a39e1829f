"""FP8 and other quantized formats, which only some GPUs and back ends have kernels for."""

from hf_rocm_patches.hardware.architectures import architecture_named
from hf_rocm_patches.problems import Problem, Remedy, Setup, documented, generic, rocm
from hf_rocm_patches.problems.common.installing import install_torch

_TORCHAO_REFUSES_FP8 = "Float8 dynamic {activation quantization is only supported on CUDA|quantization requires CUDA}"
_TRITON_REFUSES_FP8 = "type fp8e4nv not supported in this architecture"


def _has_fp8(setup: Setup) -> bool:
    return any(found.fp8 for found in map(architecture_named, setup.architectures) if found)


def _use_own_format(setup: Setup) -> Remedy:
    note = "Quantize to the format of this GPU, or run in bf16. On RDNA4, use a torch for ROCm 7 or later."
    return install_torch(setup, note) if setup.is_too_old_for_rdna4_fp8 else Remedy(note)


NO_FP8 = Problem(
    id="no-fp8",
    summary="This GPU has no FP8 matmul",
    messages=generic(
        "torch._scaled_mm is only supported on CUDA devices with compute capability",
        _TORCHAO_REFUSES_FP8,
        _TRITON_REFUSES_FP8,
        "float8 is only supported on SM89 or later",
    ),
    when="on the MI100, the MI200 series, and Radeons before the RX 9000 series",
    applies=lambda setup: not _has_fp8(setup),
    cause="The job asks for an FP8 matmul, which only the MI300 and later, and RDNA4 from ROCm 7, can do.",
    check="The GPU is none of gfx942, gfx950, gfx1200, gfx1201 and gfx1250.",
    remedy="Run the model in bf16 or fp16, or with weight-only quantization.",
    sources=documented("pytorch/pytorch!117822", "pytorch/ao!3994"),
)

WRONG_FP8_FORMAT = Problem(
    id="wrong-fp8-format",
    summary="The FP8 format is not the one that this GPU computes in",
    messages=[
        *rocm("Cannot convert ScalarType Float8_… to hipDataType", "Float8_… is only supported for ROCm"),
        *generic(_TORCHAO_REFUSES_FP8, only=lambda setup: setup.is_too_old_for_rdna4_fp8),
        *generic("dtype() {==|to be} at::kFloat8_e4m3fn…"),
        *generic(_TRITON_REFUSES_FP8, only=lambda setup: setup.has("gfx942")),
        *rocm("when calling `HIPBLAS_STATUS_NOT_SUPPORTED", only=lambda setup: setup.has("gfx942")),
        *generic("type fp8e4b15 not supported in this architecture", only=_has_fp8),
        *rocm("HIPBLAS_STATUS_NOT_SUPPORTED", frame="torchao.float8"),
    ],
    when="on the MI300 series with NVIDIA's FP8 checkpoints, and on RDNA4 before ROCm 7",
    likelier=lambda setup: setup.has("gfx942"),
    cause="The MI300 series computes in float8_e4m3fnuz. The MI350 series and RDNA4 use float8_e4m3fn, from ROCm 7.",
    check="The model is in FP8, and the GPU is a gfx942 or `torch.version.hip` is below 6.5.",
    remedy=_use_own_format,
    sources=documented("pytorch/ao#1066", "ROCm/legacy-rocm-build#6019", "ROCm/pytorch!2046"),
)

TORCHTITAN_REFUSES_FP8 = Problem(
    id="torchtitan-refuses-fp8",
    summary="torchtitan refuses FP8 on a GPU that has it",
    messages=generic("float8 is only supported on SM89 or later"),
    when="on the MI300 and MI350 series, with a torchtitan of June 2026",
    applies=lambda setup: setup.may_have("gfx942", "gfx950"),
    cause="This torchtitan checks only for an NVIDIA capability before it turns FP8 on.",
    check="The GPU is a gfx942 or a gfx950.",
    remedy="Update torchtitan, which accepts these GPUs again.",
    sources=documented("pytorch/torchtitan!3760"),
)

NO_KERNEL_FOR_QUANTIZATION = Problem(
    id="no-kernel-for-quantization",
    summary="The checkpoint's quantization has no kernel on this GPU",
    messages=[
        *rocm(
            "quantization is currently not supported in ROCm",
            "Can not use Marlin …with AMD ROCm",
            "_weight_int4pack_mm_cuda is only supported on AMD gpu arch",
            "requires an AMD ROCm device with FP4 hardware support",
            "MXFP4 requires ROCm and MI350",
            "scaling not available with ROCm",
        ),
        *generic(
            "Failed to find a kernel that can implement the … linear layer",
            "No {FP8|NvFp4|W4A8} MoE backend supports the deployment configuration",
            "Error: …quantization …is not supported for the current GPU",
        ),
    ],
    when="in vLLM, SGLang and torch, with formats that were made for NVIDIA's GPUs or for the MI350 series",
    cause="This release has no kernel for the model's quantization on ROCm, or on this GPU.",
    remedy="Take a checkpoint in bf16, or in a format that the library lists for ROCm. vLLM's list has plain AWQ and "
    "GPTQ, but not their Marlin forms.",
    sources=documented(
        "vllm-project/vllm/blob/main/vllm/platforms/rocm.py",
        "pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/ScaledBlas.cpp",
    ),
)
