"""Time of a patch embedding as torch's Conv3d and as the matrix product of conv3d-patch-embedding. Needs a GPU.

    python benchmarks/patch_embedding.py

Each figure is the median of calls that alternate between the two ways, after a warm-up. `error` is the largest
difference from a float64 product, as a share of the largest output.
"""

import copy
import statistics
import time

import torch
from torch import nn

from hf_rocm_patches.patches._patch_embedding import use_matrix_product

# Name, width, kernel, bias, input. A 1,024-pixel square image has 4,096 patches of 16 pixels.
CASES = (
    ("Qwen2.5-VL, 1,024 patches", 1280, (2, 14, 14), False, (1024, 3, 2, 14, 14)),
    ("Qwen3-VL, 4,096 patches", 1152, (2, 16, 16), True, (4096, 3, 2, 16, 16)),
    ("Qwen3-VL, 16,384 patches", 1152, (2, 16, 16), True, (16384, 3, 2, 16, 16)),
    ("VideoMAE, 8 clips", 768, (2, 16, 16), True, (8, 3, 16, 224, 224)),
)
# By default torch lets a float32 convolution use TF32, but not a matrix product.
PRECISIONS = (("bf16", torch.bfloat16, True), ("fp32", torch.float32, False), ("fp32, TF32 conv", torch.float32, True))
SECONDS_PER_FIGURE = 0.15


def seconds(layer: nn.Module, pixels: torch.Tensor, gradient: torch.Tensor | None) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    with torch.set_grad_enabled(gradient is not None):
        output = layer(pixels)
    if gradient is not None:
        torch.autograd.grad(output, list(layer.parameters()), gradient)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(layers: list[nn.Module], pixels: torch.Tensor, gradient: torch.Tensor | None) -> str:
    for layer in layers:
        seconds(layer, pixels, gradient)
    rounds: list[list[float]] = []
    end = time.perf_counter() + SECONDS_PER_FIGURE
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([seconds(layer, pixels, gradient) for layer in layers])
    convolution, product = map(statistics.median, zip(*rounds, strict=True))
    return f"{convolution * 1e3:.3f} -> {product * 1e3:.3f} ms ({convolution / product:.2f}x)"


def main() -> None:
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "(convolution -> product)")
    for name, width, kernel, bias, shape in CASES:
        for precision, dtype, tf32 in PRECISIONS:
            torch.backends.cudnn.allow_tf32 = tf32
            convolution = nn.Conv3d(3, width, kernel, kernel, bias=bias, device="cuda", dtype=dtype)
            product = copy.deepcopy(convolution)
            use_matrix_product(product, "conv3d-patch-embedding")
            layers: list[nn.Module] = [convolution, product]
            pixels = torch.randn(shape, device="cuda", dtype=dtype)
            with torch.no_grad():
                exact = copy.deepcopy(product).double()(pixels.double())
                errors = [f"{(layer(pixels) - exact).abs().max() / exact.abs().max():.0e}" for layer in layers]
            forward, both = (compare(layers, pixels, gradient) for gradient in (None, exact.to(dtype)))
            print(
                f"{name}, {precision}: forward {forward}; with backward {both}; error {' -> '.join(errors)}", flush=True
            )


if __name__ == "__main__":
    main()
