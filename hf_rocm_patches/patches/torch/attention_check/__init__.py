"""On Radeons, some builds of torch's fused attention return zeros, NaN or wrong values without an error."""

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases
from hf_rocm_patches.hardware import Architecture, may_have_gpu
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._attention import uninstall


def concerns(architecture: Architecture) -> bool:
    return architecture.is_rdna


def install() -> None:
    if may_have_gpu(concerns):
        from hf_rocm_patches.patches.torch._attention import dispatch
        from hf_rocm_patches.patches.torch.attention_check.trust import attend_unless_trusted

        dispatch.add(PATCH.id, attend_unless_trusted, concerns)


PATCH = Patch(
    id="attention-check",
    summary="Check torch's fused attention in its first calls, and replace a kernel that is wrong",
    library=TORCH,
    releases=Releases(since="2.5.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=lambda: may_have_gpu(concerns),
    when="on RDNA, where a fused kernel is wrong or raises in the first calls of its kind",
    symptom="Black or noisy images, gibberish or a loss of NaN, with no error. Or `HIP error: invalid argument` in "
    "the operation after an attention call.",
    cause="Some releases of AOTriton, which holds torch's fused attention on ROCm, have miscompiled or missing kernels "
    "for some Radeons. Which calls they spoil depends on the dtype, the size of the heads, the mask and the layout.",
    upstream="https://github.com/ROCm/aotriton/issues/210",
    on_import=install,
    on_revert=lambda: uninstall("attention-check"),
)
