"""Attention that falls back, fails or gives NaN."""

import os

from hf_rocm_patches.hardware import architecture_named, torch_build
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL, has_fused_attention, is_experimental, may_be_experimental
from hf_rocm_patches.hardware.packages import as_version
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
    rocm,
)
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.messages import Message
from hf_rocm_patches.problems.common.setup import Condition
from hf_rocm_patches.problems.common.shared_messages import not_a_number, out_of_memory

_ATTENTION_OUT_OF_MEMORY = Sign(
    *(
        rf"{call}(?:.{{0,200}}\n){{1,3}}.{{0,200}}out of memory\. tried to allocate [\d.]+ gib"
        for call in ("scaled_dot_product_attention", "in sdpa_attention_forward")
    )
)
_FLASH_ATTENTION_DISABLED = Sign(r"flash attention has been runtime disabled")
_MEMORY_QUERY = Sign(r"cudamemgetinfo")
_EXPERIMENTAL_ATTENTION = Sign(
    r"torch_rocm_aotriton(?<!with torch_rocm_aotriton)_enable_experimental=1",
    here=lambda: os.environ.get(EXPERIMENTAL) == "1",
)
_PLAIN_ATTENTION = (
    "`torch.backends.cuda.enable_flash_sdp(False)` and `enable_mem_efficient_sdp(False)` turn the fused kernels off, "
    "at a cost in memory."
)
_NO_KERNEL = "No available kernel"
_TORCH_WITHHOLDS = Sign(r"gpu is still exper", r"with torch_rocm_aotriton_enable_experimental")
_ALWAYS_BUILT = {"gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"}
"""On Linux, from torch 2.7 on."""


def _needs_switch(setup: Setup) -> bool:
    if _TORCH_WITHHOLDS(setup):
        return True
    build = torch_build() if setup.is_here else None
    is_installed = build is not None and as_version(build.version) == setup.torch
    return not _EXPERIMENTAL_ATTENTION(setup) and any(
        known
        if is_installed and (known := is_experimental(gpu)) is not None
        else may_be_experimental(gpu, str(setup.torch))
        for gpu in filter(None, map(architecture_named, setup.architectures))
    )


def _may_lack_kernels(setup: Setup) -> bool:
    is_recent = setup.torch is not None and setup.torch.release >= (2, 7)
    return not (is_recent and setup.system != "windows" and setup.has(*_ALWAYS_BUILT))


def _without_fused_kernel(only: Condition) -> list[Message]:
    too_large = out_of_memory(lambda setup: _ATTENTION_OUT_OF_MEMORY(setup) and not setup.is_instinct and only(setup))
    return [*generic(_NO_KERNEL, only=only), *too_large]


def _get_fused_kernels(setup: Setup) -> Remedy:
    gpus = list(filter(None, map(architecture_named, setup.architectures)))
    plain = "do not force a fused back end: allow SDPBackend.MATH."
    if not gpus:
        return Remedy(f"From the MI200 and RDNA3 on, a newer torch has them. On older GPUs, {plain}")
    if any(map(has_fused_attention, gpus)):
        return install_torch(setup, f"A newer torch has them. Until then, {plain}")
    return Remedy(f"No torch has them for this GPU, so {plain}")


ATTENTION_EXPERIMENTAL = Problem(
    id="attention-experimental",
    summary="torch's fast attention is off on this GPU",
    messages=[
        *rocm("attention …on {Current AMD|Navi31} GPU is still {experimental|expermentail}", weight=Weight.WARNING),
        *_without_fused_kernel(_needs_switch),
        *rocm("Enable it with TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", weight=Weight.WARNING),
    ],
    when="on some Radeon and Ryzen GPUs from RDNA3 on, and on the MI350 series, by the release of torch",
    applies=lambda setup: any(
        name.startswith(("gfx11", "gfx120", "gfx950")) for name in setup.architectures or ["gfx11"]
    ),
    cause="torch counts its fused attention as experimental on this GPU, and uses a slow form that needs far more "
    "memory.",
    check="torch warns that attention `is still experimental`.",
    remedy=Remedy(
        "Then run `hf-rocm-patches doctor --probe`, since some releases' kernels crash or give NaN.",
        variables={EXPERIMENTAL: "1"},
    ),
    mended_by=("attention-blocks",),
    probes=("attention",),
    sources=documented("unslothai/unsloth!8821", "ROCm/TheRock#1946"),
)

ATTENTION_NOT_BUILT = Problem(
    id="attention-not-built",
    summary="This torch has no fast attention for this GPU",
    messages=[
        *generic(
            "Torch was not compiled with {flash|memory efficient} attention",
            "attention was not compiled for current AMD GPU architecture",
            weight=Weight.WARNING,
        ),
        *rocm("[AOTriton] Accelerated SDPA only supports"),
        *_without_fused_kernel(_may_lack_kernels),
        *generic("USE_{FLASH|MEM_EFF}_ATTENTION was not enabled for build"),
    ],
    when="with older builds, above all for Windows, and on GPUs before the MI200 and RDNA3",
    cause="This torch was built without AOTriton's attention kernels for this GPU, so only the slow form is left.",
    check="torch warns that it `was not compiled with` flash or memory efficient attention.",
    remedy=_get_fused_kernels,
    mended_by=("attention-blocks",),
    sources=documented("pytorch/pytorch#112997", "pytorch/pytorch#141958", "ROCm/legacy-rocm-build#5404"),
)

ATTENTION_BACKEND_FORCED = Problem(
    id="attention-backend-forced",
    summary="The code allows only an attention back end that cannot run here",
    messages=generic(_NO_KERNEL),
    when="where code forces cuDNN's attention, or the flash kernels on float32 or with a mask",
    likelier=_FLASH_ATTENTION_DISABLED,
    cause="The code restricts torch's attention to back ends that ROCm lacks, such as cuDNN's, or that do not take "
    "these inputs.",
    check="The traceback runs through `sdpa_kernel` or `sdp_kernel`. The warnings above it give each back end's "
    "reason.",
    remedy="Allow SDPBackend.EFFICIENT_ATTENTION and SDPBackend.MATH there too, or drop that call.",
    sources=confirmed("ostris/ai-toolkit#933", "kijai/ComfyUI-segment-anything-2#40"),
)

ATTENTION_HEADS_TOO_WIDE = Problem(
    id="attention-heads-too-wide",
    summary="The heads are too wide for torch's fused attention",
    messages=[
        *generic(
            "attention requires q,k,v to have the same last dimension and to be less than",
            "attention on ROCM requires last dimension of inputs",
            weight=Weight.WARNING,
        ),
        *generic(_NO_KERNEL),
    ],
    when="where code forces a fused back end on wide heads, as in many VAEs",
    cause="The fused kernels take heads of at most 256 or 512, by GPU and release, and the code allows no other back "
    "end.",
    check="torch warns that attention `requires q,k,v to have the same last dimension`, and prints the sizes.",
    remedy="Add SDPBackend.MATH to the back ends that the code passes to `sdpa_kernel`, or drop that call.",
    sources=documented("pytorch/pytorch#138864", "ROCm/aotriton#168", "ROCm/pytorch!1565"),
)

ATTENTION_LAUNCH_FAILS = Problem(
    id="attention-launch-fails",
    summary="torch's fused attention fails to launch, and a later operation reports it",
    messages=hip_error("invalid argument", only=_MEMORY_QUERY.is_absent),
    when="on a Radeon or Ryzen, with some builds for ROCm 7.14 and later",
    applies=lambda setup: setup.is_rdna and (setup.rocm or (7, 14)) >= (7, 14),
    cause="Some builds' attention kernels are missing or cannot be loaded, and the operation after them gets the "
    "error.",
    check="The job passes with the fused kernels off. If it does not, this is not the cause.",
    remedy=lambda setup: install_torch(setup, f"Until then, {_PLAIN_ATTENTION}"),
    mended_by=("attention-check",),
    sources=confirmed("ROCm/TheRock#7992", "pytorch/pytorch#194498", "ROCm/TheRock#7407"),
)

ATTENTION_GIVES_NAN = Problem(
    id="attention-gives-nan",
    summary="torch's fused attention gives NaN",
    messages=[
        *generic("Function 'ScaledDotProduct{Efficient|Flash}AttentionBackward0' returned nan values"),
        *not_a_number(lambda setup: _EXPERIMENTAL_ATTENTION(setup) and not setup.is_instinct),
    ],
    when="with some releases, above all with a mask. torch 2.6.0 gives wrong values without any error",
    cause="AOTriton's attention kernels have given NaN or wrong values in several releases.",
    check="The loss stays finite with the fused kernels off. NaN has many other causes.",
    remedy=f"Try without TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL, or a newer torch. {_PLAIN_ATTENTION}",
    mended_by=("attention-check",),
    sources=documented("pytorch/pytorch#147460", "pytorch/pytorch!143242", "Comfy-Org/ComfyUI#14249"),
)

FLASH_ATTN_UNSUPPORTED = Problem(
    id="flash-attn-unsupported",
    summary="flash-attn does not support this GPU or this model",
    messages=[
        *generic(
            "FlashAttention …only supports {head dimension at most|Ampere GPUs or newer|AMD MI200 GPUs or newer}",
        ),
        *rocm("invalid argument for fmha_{fwd|bwd}", "is invalid or not supported by Flash-Attention"),
        *rocm("MultiheadAttention… does not support this problem"),
    ],
    when="on Radeons, and with heads that are wider than the build allows",
    cause="This build of flash-attn has no kernel for this GPU, or for heads of this size.",
    remedy='Load the model with attn_implementation="sdpa", or build a newer flash-attn.',
    sources=documented(
        "ROCm/flash-attention#88", "ROCm/flash-attention#93", "ROCm/flash-attention#170", "ROCm/composable_kernel#1140"
    ),
)
