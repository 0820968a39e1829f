"""A Conv3d whose stride equals its kernel, computed on the GPU as the matrix product that it is."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches._compiling import compile_time_constant, is_exporting


def is_patch_embedding(module: object) -> bool:
    """A 1x1x1 convolution has the same form, but cuts no patches."""
    return isinstance(module, nn.Conv3d) and _tiles_its_input(module) and tuple(module.kernel_size) != (1, 1, 1)


def use_matrix_product(module: object, patch_id: str) -> None:
    """Change how this one layer convolves, and nothing else about it."""
    if isinstance(module, nn.Conv3d) and "_conv_forward" not in vars(module):
        vars(module)["_conv_forward"] = _ConvForward(module, patch_id)


def uses_matrix_product(module: object) -> bool:
    return isinstance(getattr(module, "_conv_forward", None), _ConvForward)


class _ConvForward:
    """Stands for a layer's method. A copy of the layer keeps it, and every pickler stores torch's own in its place."""

    def __init__(self, layer: nn.Conv3d, patch_id: str) -> None:
        self._layer, self._patch_id = layer, patch_id

    def __call__(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer, tensors = self._layer, [input, weight] if bias is None else [input, weight, bias]
        # What is traced or exported runs elsewhere too, and must be the same as without this package.
        is_concerned = not (torch.jit.is_tracing() or is_exporting()) and are_plain_gpu_tensors(tensors)
        is_product = is_concerned and _tiles_its_input(layer) and _shapes_fit(layer, input, weight, bias)
        if is_product and _may_replace(type(layer), self._patch_id):
            return _matrix_product(input, weight, bias)
        return type(layer)._conv_forward(layer, input, weight, bias)  # Wrong calls too, which get torch's own errors.

    def __deepcopy__(self, memo: dict[int, Any]) -> "_ConvForward":
        return _ConvForward(copy.deepcopy(self._layer, memo), self._patch_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._layer, "_conv_forward")  # Run while the layer is still empty, so its class answers.


@compile_time_constant
def _may_replace(layer_class: type[nn.Conv3d], patch_id: str) -> bool:
    """Not where a subclass or the program has put its own code in the place of torch's."""
    is_torchs = getattr(layer_class._conv_forward, "__globals__", None) is vars(nn.modules.conv)
    if is_torchs and nn.functional.conv3d is torch.conv3d:
        inform(patch_id, "on the GPU, a Conv3d patch embedding runs as a matrix product, which rounds differently")
        return True
    return False


def _matrix_product(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # No branch or view may depend on whether the patches fill the input: torch.compile would hold dynamic sizes to it.
    windows = input
    for axis, step in enumerate(weight.shape[2:], start=input.dim() - 3):
        windows = windows.unfold(axis, step, step)
    patches = windows.movedim(-7, -4).clone(memory_format=torch.contiguous_format).flatten(-4)
    output = nn.functional.linear(patches, weight.flatten(1), bias).movedim(-1, -4)
    # Like a convolution's result, it is no view: FSDP2 loses its hook on a view that is then changed in place.
    return output.clone(memory_format=torch.contiguous_format)


def _tiles_its_input(layer: nn.Conv3d) -> bool:
    unpadded = layer.padding == "valid" or layer.padding == (0, 0, 0)
    return unpadded and layer.stride == layer.kernel_size and layer.dilation == (1, 1, 1) and layer.groups == 1


def are_plain_gpu_tensors(tensors: list[Tensor]) -> bool:
    """Of one device and dtype. Sharded and quantized tensors have rules of their own for each operator."""
    if not all(isinstance(tensor, Tensor) and _is_on_gpu(tensor) and _is_dense_float(tensor) for tensor in tensors):
        return False
    first = tensors[0]
    if any(tensor.device != first.device for tensor in tensors):
        return False
    if torch.is_autocast_enabled() and all(tensor.dtype != torch.float64 for tensor in tensors):
        return True
    return all(tensor.dtype == first.dtype for tensor in tensors)


def _is_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _is_dense_float(tensor: Tensor) -> bool:
    floats = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
    return tensor.dtype in floats and tensor.layout == torch.strided and not hasattr(type(tensor), "__tensor_flatten__")


def _shapes_fit(layer: nn.Conv3d, input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        input.dim() in (4, 5)
        and tuple(weight.shape[1:]) == (input.shape[-4], *layer.stride)
        and all(size >= step for size, step in zip(input.shape[-3:], layer.stride, strict=True))
        and (bias is None or bias.shape == weight.shape[:1])
    )
