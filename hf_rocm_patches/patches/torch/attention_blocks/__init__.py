"""Without a fused kernel, torch's attention holds the whole matrix of scores, and long inputs run out of memory."""

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases
from hf_rocm_patches.hardware import Architecture, may_have_gpu
from hf_rocm_patches.hardware.aotriton import has_fused_attention
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._attention import uninstall


def concerns(architecture: Architecture) -> bool:
    return not (architecture.is_cdna and has_fused_attention(architecture))


def install() -> None:
    if may_have_gpu(concerns):
        from hf_rocm_patches.patches.torch._attention import dispatch
        from hf_rocm_patches.patches.torch.attention_blocks.large_calls import attend_if_large

        dispatch.add(PATCH.id, attend_if_large, concerns)


PATCH = Patch(
    id="attention-blocks",
    summary="Compute large attention in blocks where torch has no fused kernel",
    library=TORCH,
    releases=Releases(since="2.5.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=lambda: may_have_gpu(concerns),
    when="on large calls that torch's math back end would take, and not on the MI200 or a later Instinct",
    symptom="With a few thousand tokens, a large image or a video, `scaled_dot_product_attention` is slow, or runs out "
    "of memory as it asks for tens of GiB.",
    cause="torch has no fused attention for RDNA1, RDNA2, Vega or the MI100, and keeps it behind a variable on several "
    "newer Radeons. Its math back end holds every head's whole matrix of scores in float32, several times over, and "
    "keeps it for the backward pass.",
    upstream="https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/transformers/attention.cpp",
    on_import=install,
    on_revert=lambda: uninstall("attention-blocks"),
)
