"""Packages from another build than torch's."""

from functools import partial

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Setup,
    Sign,
    Weight,
    confirmed,
    documented,
    generic,
    reported,
    unless,
    vague,
)
from hf_rocm_patches.problems.common.companions import (
    companion_line,
    cpu_build_line,
    detect_other_build,
    replace_companion,
)
from hf_rocm_patches.problems.common.shared_messages import cuda_library_missing, unloadable

_ONNX_PROVIDER = "libonnxruntime_providers_cuda"  # Without it, onnxruntime goes on with the CPU.
_HUB_CANNOT_STAND_IN = Sign(r"no module named 'flash_attn", r"environment: flash_attn", r"cannot find a build variant")


def _get_flash_attention(setup: Setup) -> Remedy:
    otherwise = (
        'Load the model with attn_implementation="sdpa", or build ROCm\'s flash-attn '
        "(https://github.com/ROCm/flash-attention)."
    )
    release = setup.release("transformers")
    if _HUB_CANNOT_STAND_IN(setup) or setup.system == "windows":
        return Remedy(otherwise)
    if release and release.release >= (5, 20):
        # Each transformers takes only a few releases of `kernels`, which the extra names.
        command = f'python -m pip install kernels "transformers[kernels]=={release}"'
        return Remedy(
            f"transformers then takes a kernel for ROCm from the Hub. If that fails: {otherwise}", command=command
        )
    return Remedy(
        f"{otherwise} From transformers 5.20 on, `pip install kernels` gives it a kernel for ROCm from the Hub. "
        "Before that, the patch `flash-attn-fallback` keeps it from asking for NVIDIA's."
    )


TORCHVISION_FROM_ANOTHER_BUILD = Problem(
    id="torchvision-from-another-build",
    summary="torchvision does not match torch",
    messages=[
        *generic(
            "torchvision::… does not exist",
            "Could not run 'torchvision::…' with arguments from the 'CUDA' backend",
            "Couldn't load custom C++ ops",
            "No such operator torchvision::",
            "'_OpNamespace' 'torchvision' object has no attribute",
            "torchvision/_C…: undefined symbol",
            "Failed to load image Python extension: …libc10_cuda",
            "partially initialized module 'torchvision' …has no attribute 'extension'",
            "PyTorch and torchvision were compiled with different CUDA",
        ),
        *unloadable("torchvision"),
        *generic("Failed to load image Python extension: …undefined symbol", weight=Weight.WARNING),
    ],
    when="after either was installed or upgraded alone",
    cause="torchvision was built for another torch: pip has replaced one of the two with another release, or with a "
    "CUDA or CPU build.",
    check="`pip list` shows different endings after the `+` for torch and torchvision, or releases that do not pair.",
    detect=partial(detect_other_build, "torchvision"),
    finding_id="companion-wheels",
    remedy=partial(replace_companion, "torchvision"),
    sources=confirmed("utensils/comfyui-nix#46", "ROCm/legacy-rocm-build#5899", "ROCm/TheRock#5374"),
)

TORCHAUDIO_FROM_ANOTHER_BUILD = Problem(
    id="torchaudio-from-another-build",
    summary="torchaudio does not match torch",
    messages=[
        *generic(
            "{libtorchaudio|_torchaudio}…: undefined symbol",
            "Could not load this library: …{libtorchaudio|_torchaudio}",
            "Could not find module '…{libtorchaudio|_torchaudio}",
            "No such operator torchaudio::",
            "partially initialized module 'torchaudio' …has no attribute 'lib'",
            "PyTorch and TorchAudio were compiled with different CUDA",
        ),
        *unloadable("torchaudio"),
    ],
    when="after either was installed or upgraded alone",
    cause="torchaudio was built for another torch: another release, or a CUDA build.",
    check="`pip list` shows different endings after the `+` for torch and torchaudio.",
    detect=partial(detect_other_build, "torchaudio"),
    finding_id="companion-wheels",
    remedy=partial(replace_companion, "torchaudio"),
    sources=reported("xuhuisheng/rocm-gfx803#23"),
)

TORCHCODEC_UNUSABLE = Problem(
    id="torchcodec-unusable",
    summary="torchcodec is missing, or is a CUDA build",
    messages=[
        *generic(
            "Could not load libtorchcodec",
            "Could not load this library: …libtorchcodec…",
            "libtorchcodec…: undefined symbol",
            "TorchCodec is required for",
            "No module named 'torchcodec'",
            "To support …, please install 'torchcodec'",
        ),
        *unloadable("torchcodec"),
    ],
    when="with torchaudio 2.9 and later, and other libraries that decode audio or video",
    cause="torchcodec, which torchaudio needs from 2.9 on, is missing or cannot load. It has no ROCm wheel, the "
    "default one may need CUDA, and all need FFmpeg's shared libraries.",
    check="Where the error names libavutil or another FFmpeg library, and none of CUDA's, only FFmpeg is missing.",
    detect=partial(detect_other_build, "torchcodec"),
    finding_id="companion-wheels",
    remedy=lambda setup: Remedy(
        "Take the CPU build, in the release that goes with your torch, and install FFmpeg. Or read and write audio "
        "with soundfile.",
        command=companion_line("torchcodec", setup.torch) or cpu_build_line("torchcodec"),
    ),
    sources=reported("ROCm/TheRock#1490", "ghecko/whisperx-rocm-docker#2", "huggingface/datasets#7914"),
)

XFORMERS_FROM_ANOTHER_BUILD = Problem(
    id="xformers-from-another-build",
    summary="xformers has no kernels for this torch or GPU",
    messages=[
        *generic(
            "No operator found for `memory_efficient_attention…",
            "xFormers wasn't {build|built} with CUDA support",
            "Could not run 'xformers::…' with arguments from the 'CUDA' backend",
            "No such operator xformers::",
            "xformers/_C…: undefined symbol",
            "ModuleNotFoundError: No module named 'xformers._C",
        ),
        *generic(
            "xFormers can't load C++/CUDA extensions",
            "WARNING[XFORMERS]: Need to compile C++ extensions",
            weight=Weight.WARNING,
        ),
        *unloadable("xformers"),
    ],
    when="with xformers from the default index, and with its ROCm build on a Radeon",
    cause="This xformers was built for CUDA or for another torch, or has no kernel for this GPU.",
    detect=partial(detect_other_build, "xformers"),
    finding_id="companion-wheels",
    remedy=Remedy(
        "Most libraries then use torch's own attention. Drop any option that asks for xformers.",
        command="python -m pip uninstall -y xformers",
    ),
    sources=reported("utensils/comfyui-nix#57", "ROCm/composable_kernel#1757", "ROCm/xformers#57"),
)

FLASH_ATTN_FROM_ANOTHER_BUILD = Problem(
    id="flash-attn-from-another-build",
    summary="flash-attn's compiled part is missing or was built for another torch",
    messages=[
        *generic(
            "No module named 'flash_attn_2_cuda'",
            "flash_attn_{2_cuda|cuda}…: undefined symbol",
            "DLL load failed while importing flash_attn…",
        ),
        *unloadable("flash_attn"),
    ],
    when="with a CUDA wheel of flash-attn, after torch was upgraded, or with its Triton back end on a Radeon",
    cause="flash-attn's compiled part is missing, or was built for CUDA or for another torch.",
    check="`pip list` shows flash-attn.",
    detect=partial(detect_other_build, "flash-attn"),
    finding_id="companion-wheels",
    remedy="If you built it for its Triton back end, set FLASH_ATTENTION_TRITON_AMD_ENABLE=TRUE when the job runs "
    'too. Otherwise remove it and load the model with attn_implementation="sdpa", or rebuild it.',
    sources=documented("Dao-AILab/flash-attention!2343", "Dao-AILab/flash-attention#1601"),
)

FLASH_ATTN_MISSING = Problem(
    id="flash-attn-missing",
    summary="The job asks for flash-attn, which is not installed",
    messages=[
        *generic(
            "FlashAttention… has been toggled on, but it cannot be used…{not installed|seem to be installed}",
            "packages that were not found in your environment: flash_attn",
            "Cannot find a build variant for this system in …flash-attn…",
            "flash_attention_2 needs the flash-attn package",
        ),
        *vague("ModuleNotFoundError: No module named 'flash_attn'"),
    ],
    when="with `flash_attention_2`, or with a model's own code that imports flash-attn",
    cause="flash-attn is not installed, and its usual wheels are not for ROCm.",
    remedy=_get_flash_attention,
    mended_by=("flash-attn-fallback",),
    sources=documented("huggingface/transformers/blob/main/src/transformers/modeling_flash_attention_utils.py"),
)

EXTENSION_FROM_ANOTHER_BUILD = Problem(
    id="extension-from-another-build",
    summary="A compiled package was built for another torch",
    messages=vague(
        "undefined symbol: _ZN{|K}{2at|3c10|5torch|6caffe2}…",
        "undefined symbol: {at|c10|torch}::…",
        "ImportError…undefined symbol: _Z…{cuda|3hip|N2at6Tensor}…",
        "HIP version mismatch! DeepSpeed ops were compiled",
        "'_OpNamespace' '{_C|_rocm_C|_moe_C}' object has no attribute",
    ),
    when="after torch was upgraded, or with a wheel that was built for CUDA",
    cause="The compiled package that the message names was built for another release of torch or for CUDA, or its "
    "ROCm build lacks this function.",
    remedy="Take that package's build for your torch and ROCm, or rebuild it with `pip install --no-build-isolation "
    "--no-cache-dir`. If it is only for CUDA, uninstall it.",
    sources=reported("ROCm/flash-attention#34", "ayulockin/neurips-llm-efficiency-challenge#12"),
)

PACKAGE_BUILT_FOR_CUDA = Problem(
    id="package-built-for-cuda",
    summary="A package needs CUDA's libraries",
    messages=[
        *unless(_ONNX_PROVIDER, cuda_library_missing()),
        *generic(f"Failed to load library …{_ONNX_PROVIDER}", weight=Weight.WARNING),
        *generic(
            "CUDA failed with error CUDA driver version is insufficient",
            "Library {libcublas|cublas64}… is not found or cannot be loaded",
        ),
    ],
    when="with any compiled package from the default index",
    cause="The package that was being loaded is a CUDA build, and needs libraries that a ROCm torch does not bring.",
    remedy="Replace the package in that line, or in the traceback's last frames, with its ROCm or CPU build, or "
    "uninstall it. Installing CUDA's libraries does not help.",
    sources=reported("xuhuisheng/rocm-gfx803#23", "ghecko/whisperx-rocm-docker#2"),
)

TORCH_LACKS_SOLVERS = Problem(
    id="torch-lacks-solvers",
    summary="This torch was built without MAGMA or LAPACK",
    messages=generic("requires compiling PyTorch with {MAGMA|LAPACK}"),
    when="with some of AMD's wheels and images, as in `resize_token_embeddings`",
    cause="The operation needs a library for linear algebra that this build of torch leaves out.",
    remedy="For MAGMA, do this one operation on the CPU, or use a newer torch. `resize_token_embeddings` needs "
    "neither with mean_resizing=False.",
    sources=documented("ROCm/legacy-rocm-build#5156", "vllm-project/vllm#14914", "ROCm/TheRock#2417"),
)
