"""What transformers' FP8 layers are shown in place of their weights. It must stay traceable by torch.compile."""

from typing import Any

import torch
from torch import Tensor

from hf_rocm_patches.patches.transformers._dequantized import dequantized


def plain_weight(weight: Tensor, scales: Tensor, dtype: torch.dtype, layer: Any) -> Tensor:
    if weight.dtype != torch.int8:
        return dequantized(weight, scales, dtype, layer.block_size)
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    return Fp8Dequantize(None)._dequantize_one(weight, scales).to(dtype)  # Two FP4 values in each byte.


class PlainLayer:
    """A linear layer with its weight dequantized. The layer itself stays as it is."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self._layer = layer
        self.weight = plain_weight(layer.weight, layer.weight_scale_inv, dtype, layer)
        self.bias = None if layer.bias is None else layer.bias.to(dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)
