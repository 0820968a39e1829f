"""An FP8 weight as a plain one, for one pass. The model keeps its own, so that it is saved as it was loaded."""

import torch
from torch import Tensor


def dequantized(weight: Tensor, scales: Tensor, dtype: torch.dtype, block: tuple[int, int] | None = None) -> Tensor:
    """Each scale is for a `block` of the matrix, or else for an equal share of it."""
    weight, scales = _this_ranks(weight), torch.atleast_2d(_this_ranks(scales)).float()
    (rows, columns), (down, across) = weight.shape, scales.shape
    height, width = block or (rows // down, columns // across)
    plain = weight.to(dtype, copy=True)  # Exact, so the product below is the only rounding.
    if (down * height, across * width) != (rows, columns):  # The last blocks are cut short.
        plain = torch.nn.functional.pad(plain, (0, across * width - columns, 0, down * height - rows))
    blocks = plain.reshape(down, height, across, width).mul_(scales[:, None, :, None])
    return blocks.reshape(plain.shape)[:rows, :columns]


def _this_ranks(tensor: Tensor) -> Tensor:
    return getattr(tensor, "_local_tensor", tensor).detach()
