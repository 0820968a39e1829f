"""A state dict whose upcast has been put off. fsdp2-upcast makes it, and fsdp2-load casts on the way to the GPU."""

from collections import OrderedDict
from collections.abc import Mapping, MutableMapping
from typing import Any

import torch


def upcasts(source: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether accelerate would have made this cast on the host.

    Wherever no staging buffer is in between, so must we: HIP is very slow to copy straight from a mapped file.
    """
    return source.is_cpu and source.dtype in (torch.bfloat16, torch.float16) and dtype == torch.float32


class Uncast:
    def __init__(self, source: torch.Tensor) -> None:
        self.source = source

    def upcast(self) -> torch.Tensor:
        """In the source's place, as in accelerate. Keeping both would take half as much memory again."""
        self.source = self.source.to(torch.float32)
        return self.source


class UpcastOnReading(OrderedDict[str, Any]):
    """To any loader that does not know it, it is the state dict that accelerate would have made."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        return value.upcast() if isinstance(value, Uncast) else value

    # dict's own would go past __getitem__.
    get, items, values, pop = Mapping.get, Mapping.items, Mapping.values, MutableMapping.pop  # type: ignore[assignment]
    popitem = MutableMapping.popitem  # type: ignore[assignment]

    def without_casts(self) -> dict[str, Any]:
        """What has been read is upcast already, and may have been edited."""
        return {key: value.source if isinstance(value, Uncast) else value for key, value in OrderedDict.items(self)}
