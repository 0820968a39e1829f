"""bitsandbytes, whose support for ROCm came in steps."""

from collections.abc import Iterator

from packaging.version import Version

from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.problems import Finding, Problem, Remedy, Setup, Sign, Weight, documented, generic, reported, rocm

_UPGRADE = "python -m pip install --upgrade --no-deps bitsandbytes"
_WITH_INT8_FIX = "0.50.0"
_FOUR_BIT_BLOCKS = Sign(r"_check\(blocksize in \[[\d, ]*128\]")


def _detect_old_release(setup: Setup) -> Iterator[Finding]:
    release, build = setup.release("bitsandbytes"), torch_build()
    if release and release < Version(_WITH_INT8_FIX) and not (build and build.cuda):
        message = (
            f"bitsandbytes {release} fails on int8 shapes that hipBLASLt rejects, and only the native code of "
            f"{_WITH_INT8_FIX} mends that (bitsandbytes#1934)."
        )
        yield Finding("warning", message, Remedy(command=f"python -m pip install 'bitsandbytes>={_WITH_INT8_FIX}'"))


def _may_be_before(release: str, setup: Setup) -> bool:
    installed = setup.release("bitsandbytes")
    return installed is None or installed < Version(release)


def _avoid_int8_failure(setup: Setup) -> Remedy:
    if _may_be_before(_WITH_INT8_FIX, setup):
        return Remedy("If it still fails, load the model in 4 bits, which does not use hipBLASLt.", command=_UPGRADE)
    return Remedy("Load the model in 4 bits, which does not use hipBLASLt.")


BITSANDBYTES_LIBRARY_MISSING = Problem(
    id="bitsandbytes-library-missing",
    summary="bitsandbytes has no native library for this ROCm",
    messages=[
        *rocm(
            "ROCm binary {not found|found at}",
            "ROCm {SETUP ERROR|VERSION MISMATCH}",
            "Could not find the bitsandbytes ROCm binary",
            "ROCm Setup failed despite",
            "libbitsandbytes_{rocm|hip}…: {cannot open|undefined symbol}",
        ),
        *generic(
            "bitsandbytes library load error",
            "Configured CUDA binary not found",
            "Forgot to compile the bitsandbytes library",
            "Could not load bitsandbytes native library",
            "Could not find the bitsandbytes CUDA binary",
            "CUDA Setup failed despite",
            "CUDA SETUP: Required library version not found",
            "not available in CPU-only version of bitsandbytes",
            "Attempted to use bitsandbytes native library functionality",
            "libbitsandbytes_{cpu|cuda…}.so: {cannot open|undefined symbol}",
            "CUDA is required but not available for bitsandbytes",
            "are supported by the bitsandbytes version you have installed",
            "name 'str2optimizer{8bit|32bit}…' is not defined",
            "function '{cquantize|cadam}…' not found",
            "'NoneType' object has no attribute '{cquantize|cdequantize|cget_col_row_stats|cadam}…",
        ),
        *generic(
            "bitsandbytes was compiled without GPU support",
            "CUDA SETUP: Loading binary …libbitsandbytes_cpu",
            "CUDA_SETUP: WARNING! libcudart.so not found",
            weight=Weight.WARNING,
        ),
        *generic("No module named 'triton.ops'", frame="bitsandbytes"),
    ],
    when="with a bitsandbytes that is older than the ROCm release, or than its own support for ROCm",
    cause="This bitsandbytes has no native library for torch's ROCm release, or cannot load it.",
    check="`torch.version.hip` is set in the job's Python. If it is None, torch is the wrong build.",
    remedy=Remedy(
        "From 0.50 on, it takes the nearest library of the same major release of ROCm. If none fits, build it "
        "from source, and set BNB_ROCM_VERSION to the number in the built library's name.",
        command=_UPGRADE,
    ),
    mended_by=("bnb-rocm-library", "bnb-torch-fallback"),
    sources=documented(
        "bitsandbytes-foundation/bitsandbytes/blob/main/bitsandbytes/cextension.py",
        "bitsandbytes-foundation/bitsandbytes#1212",
        "pytorch/pytorch#143718",
    ),
)

BITSANDBYTES_NEEDS_ROCMINFO = Problem(
    id="bitsandbytes-needs-rocminfo",
    summary="bitsandbytes cannot ask which GPU there is",
    messages=rocm(
        "Could not detect ROCm {GPU architecture|warp size}",
        "ROCm GPU architecture detection failed",
        weight=Weight.WARNING,
    ),
    when="where ROCm's tools are not on PATH, as in slim containers and on Windows",
    cause="bitsandbytes runs rocminfo, or hipinfo on Windows, to learn the GPU's architecture, and that failed.",
    remedy="Put the folder that holds ROCm's tools on PATH. With 0.49.0 and 0.49.1, the patch `bnb-warp-size` lets a "
    "Radeon do without.",
    mended_by=("bnb-warp-size",),
    sources=documented("bitsandbytes-foundation/bitsandbytes#1444"),
)

BITSANDBYTES_BLOCK_SIZE = Problem(
    id="bitsandbytes-block-size",
    summary="This bitsandbytes cannot use 4-bit blocks of 64 on ROCm",
    messages=[
        *generic("The blockwise of 64 is not supported"),
        *generic("Expected cond to be True", frame="bitsandbytes", only=lambda setup: _FOUR_BIT_BLOCKS(setup)),
    ],
    when="with checkpoints that were quantized on an NVIDIA GPU, before bitsandbytes 0.49.2",
    applies=lambda setup: _may_be_before("0.49.2", setup),
    cause="The checkpoint has blocks of 64, which bitsandbytes takes on Radeons from 0.49.0 and on Instinct GPUs from "
    "0.49.2. Without rocminfo, 0.49.0 and 0.49.1 refuse them on Radeons too.",
    remedy=Remedy(
        "Or quantize the original weights when you load them. On a Radeon with 0.49.0 or 0.49.1, the patch "
        "`bnb-warp-size` prevents this.",
        command=_UPGRADE,
    ),
    mended_by=("bnb-warp-size",),
    sources=documented(
        "lllyasviel/stable-diffusion-webui-forge#2462",
        "unslothai/unsloth!4161",
        "bitsandbytes-foundation/bitsandbytes!1856",
    ),
)

BITSANDBYTES_INT8_FAILS = Problem(
    id="bitsandbytes-int8-fails",
    summary="bitsandbytes' 8-bit matmul fails in hipBLASLt",
    messages=generic("cublasLt ran into an error"),
    when="with `load_in_8bit`",
    cause="bitsandbytes' int8 matmul needs hipBLASLt, which has no kernel for this GPU or these shapes.",
    detect=_detect_old_release,
    on_any_torch=True,
    finding_id="bitsandbytes-release",
    remedy=_avoid_int8_failure,
    sources=reported("bitsandbytes-foundation/bitsandbytes#1428", "ROCm/bitsandbytes#41"),
)
