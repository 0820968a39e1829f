"""MIOpen is reported to crawl through the causal Conv3d layers of Wan's VAE, and to be quick with Conv2d."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.patches._compiling import is_exporting
from hf_rocm_patches.patches.diffusers import DIFFUSERS


def forward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The layer still pads and joins its cached frames in its own way. Only the convolution inside is changed."""
    import torch

    from hf_rocm_patches.patches.diffusers.conv3d_wan_vae.in_two_dimensions import InTwoDimensions

    if torch.jit.is_tracing() or is_exporting():  # What is written then runs elsewhere too.
        return original(*args, **kwargs)
    with InTwoDimensions():
        return original(*args, **kwargs)


PATCH = Patch(
    id="conv3d-wan-vae",
    summary="Compute the causal Conv3d layers of Wan's VAE as Conv2d",
    library=DIFFUSERS,
    releases=Releases(since="0.35.0", tested_through="0.44.0"),
    opt_in=True,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=lambda: visible_gpus({}) != [],
    when="on a GPU",
    symptom="`AutoencoderKLWan` takes a minute or more to encode or decode a short clip on a Radeon, with no error.",
    cause="For these 3D convolutions MIOpen copies every window into a matrix before it multiplies, and it searches "
    "long for a kernel at each new shape. Its 2D convolutions are reported to be far quicker.",
    upstream="https://github.com/invoke-ai/InvokeAI/pull/9163",
    wraps={"diffusers.models.autoencoders.autoencoder_kl_wan:WanCausalConv3d.forward": forward},
)
