"""A Conv3d as one Conv2d, whose channels are those of all the frames under the kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches._compiling import compile_time_constant
from hf_rocm_patches.patches._patch_embedding import are_plain_gpu_tensors


class InTwoDimensions(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv3d and len(args) == 7 and _suits(*args):  # As torch.nn.Conv3d calls it.
            _say_so()
            return _convolve(*args[:4])
        return function(*args, **kwargs or {})


def _suits(input: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    return (
        are_plain_gpu_tensors([input, weight] if bias is None else [input, weight, bias])
        and (padding, dilation, groups) == ((0, 0, 0), (1, 1, 1), 1)
        and input.dim() == 5
        and input.shape[1] == weight.shape[1]
        and all(size >= span for size, span in zip(input.shape[2:], weight.shape[2:], strict=True))
    )


def _convolve(input: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, int, int]) -> Tensor:
    # One convolution rounds once. A sum of one for each frame would round again at each addition.
    windows = input.unfold(2, weight.shape[2], stride[0]).permute(0, 2, 1, 5, 3, 4)
    output = torch.conv2d(windows.flatten(2, 3).flatten(0, 1), weight.flatten(1, 2), bias, stride[1:])
    return output.unflatten(0, windows.shape[:2]).transpose(1, 2).clone(memory_format=torch.contiguous_format)


@compile_time_constant
def _say_so() -> None:
    inform("conv3d-wan-vae", "on the GPU, the Conv3d layers of Wan's VAE run as Conv2d, which rounds differently")
