"""torch 2.12 sums LayerNorm's and RMSNorm's weight gradients as if warps were 64 wide: on RDNA, half stay unset."""

import sys
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import may_have_gpu
from hf_rocm_patches.patches.torch import TORCH

_registrations: list[Any] = []


def intercept_backward() -> None:
    """At the dispatcher's last stop before the kernel, which autograd reaches however the norm was called."""
    if _registrations or not may_have_gpu(lambda gpu: gpu.is_rdna):
        return
    from hf_rocm_patches.patches.torch.norm_gradients_rdna import gradients

    library = sys.modules["torch"].library.Library("aten", "IMPL")
    library.impl("native_layer_norm_backward", gradients.layer_norm_backward, "BackendSelect", with_keyset=True)
    library.impl("_fused_rms_norm_backward", gradients.rms_norm_backward, "BackendSelect", with_keyset=True)
    _registrations.append(library)


def stop_intercepting() -> None:
    while _registrations:
        _registrations.pop()._destroy()


PATCH = Patch(
    id="norm-gradients-rdna",
    summary="Compute LayerNorm's and RMSNorm's weight gradients where torch's kernel drops half",
    library=TORCH,
    releases=Releases(since="2.12.0", fixed_in="2.13.0", fix_read_in_source=True),
    needs=ROCM,
    evidence=Evidence.REPORTED,
    on_import=intercept_backward,
    on_revert=stop_intercepting,
    when="on RDNA, for 64 rows or more, once the kernel has failed a trial",
    symptom="On a Radeon or a Ryzen, training with LayerNorm or `nn.RMSNorm` diverges or gives NaN, with no error.",
    cause=(
        "The kernel that sums the gradients of the weight and the bias has 64 threads in a row, and only the first "
        "writes its warp's result. With RDNA's warps of 32, half of the features keep what was in memory."
    ),
    upstream="https://github.com/pytorch/pytorch/issues/183861",
)
