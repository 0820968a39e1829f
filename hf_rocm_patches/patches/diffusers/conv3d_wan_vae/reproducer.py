"""Runs a layer of Wan's VAE with cached frames, and watches which convolution the GPU is given."""

from hf_rocm_patches.patches._patch_embedding_reproduction import run_on_gpu
from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer
from hf_rocm_patches.testing.low_precision import affected_gpu


def run() -> str:
    gpu = affected_gpu(
        lambda _: True, else_fake="gfx1100", imports=["diffusers.models.autoencoders.autoencoder_kl_wan"]
    )
    import torch
    from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d

    torch.manual_seed(0)
    frames, cached = torch.randn(1, 96, 4, 16, 16), torch.randn(1, 96, 2, 16, 16)
    seen, is_right = run_on_gpu(WanCausalConv3d(96, 96, 3, padding=1), frames, cached, is_real=gpu.device == "cuda")
    if shapes := [shape for shape in seen if len(shape) == 5]:
        raise BugReproduced(f"MIOpen is given a 3D convolution of {shapes[0]}")
    if not is_right:
        raise AssertionError("the output is not the CPU's")
    return "the layer ran as a 2D convolution" + (", and gave the CPU's output" if gpu.device == "cuda" else "")


REPRODUCER = Reproducer(run=run, preload=TORCH, side_by_side=True)
