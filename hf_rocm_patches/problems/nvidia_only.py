"""Code that was written for NVIDIA's GPUs alone, or has not been ported."""

from hf_rocm_patches.problems import Problem, confirmed, documented, generic, reported, vague

_UNSUPPORTED = "{not|not yet|not currently} {supported|available|implemented} {on|in|for|by|with} {ROCm|AMD|HIP}"


ASKS_FOR_NVIDIA_TOOLS = Problem(
    id="asks-for-nvidia-tools",
    summary="A library asks NVIDIA's tools about the GPU",
    messages=[
        *generic(
            "NVMLError_LibraryNotFound: NVML Shared Library Not Found",
            "FileNotFoundError: [Errno 2] No such file or directory: 'nvidia-smi'",
        ),
        *vague("NVMLError_{LibraryNotFound|DriverNotLoaded}: "),
    ],
    when="in code that monitors the GPU, and takes every `cuda` device for NVIDIA's",
    cause="The code in the traceback calls NVML or nvidia-smi, which exist only with NVIDIA's driver.",
    remedy="Update that library, or turn off its GPU monitoring. Installing NVIDIA's packages does not help.",
    sources=reported("bytedance/xpu-perf!194"),
)

TRITON_KERNEL_FOR_NVIDIA = Problem(
    id="triton-kernel-for-nvidia",
    summary="A Triton kernel uses what only NVIDIA's GPUs have",
    messages=generic(
        "couldn't allocate {output|input} {register|reg} for constraint",
        "input_precision must be one of …Got tf32",
    ),
    when="with kernels that hold inline PTX assembly, or ask for TF32",
    cause="The kernel has inline assembly for NVIDIA's GPUs, or asks for their TF32, and Triton cannot compile that "
    "for this GPU.",
    remedy="Update the library that the kernel comes from, or turn its Triton path off. In your own kernel, use "
    'Triton\'s built-in operations and `input_precision="ieee"`.',
    mended_by=("triton-tf32",),
    sources=confirmed("state-spaces/mamba#1018", "triton-lang/triton/blob/main/third_party/amd/backend/compiler.py"),
)

CHECK_KNOWS_ONLY_NVIDIA = Problem(
    id="check-knows-only-nvidia",
    summary="A library's check of the GPU knows only NVIDIA's",
    messages=vague(
        "Your setup doesn't support bf16/gpu…cuda>=11",
        "bf16 precision was requested but not available on this hardware",
        "Error: …{requires|only supports|only supported on|only works on} {|an |a CUDA-capable }NVIDIA GPU…",
    ),
    when="with older releases, and with libraries that were never ported",
    cause="The library looks for CUDA's version or for an NVIDIA GPU, and refuses ROCm whatever the GPU can do.",
    check="`torch.cuda.is_available()` is True. If it is False, run `hf-rocm-patches doctor`.",
    remedy="Update the library. If it still refuses, turn off the feature that the message names.",
    sources=documented("huggingface/transformers#22699", "meta-pytorch/torchtune#801"),
)

NOT_PORTED_TO_ROCM = Problem(
    id="not-ported-to-rocm",
    summary="The library does not have this feature on ROCm",
    messages=vague(
        f"Error: …{_UNSUPPORTED}",
        "Error: …{not compatible with AMD ROCm|on ROCm only supports|on ROCm does not support}",
        "No valid attention backend found for rocm",
    ),
    when="on any GPU",
    cause="The library itself says that this release lacks the feature, or this form of it, on ROCm.",
    remedy="Turn off or replace the feature that the message names, or try the library's newest release.",
    sources=documented(
        "vllm-project/vllm/blob/main/vllm/platforms/rocm.py",
        "huggingface/transformers/blob/main/src/transformers/integrations/integration_utils.py",
    ),
)
