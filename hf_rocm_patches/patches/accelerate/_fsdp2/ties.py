"""Ties as they are: which modules hold the same tensor."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

_WRAPPER_ATTRIBUTES = ("_checkpoint_wrapped_module", "_orig_mod")


class Holder(NamedTuple):
    """A module's slot for a parameter or buffer. It outlasts the tensor, and wrappers put around the module."""

    module: torch.nn.Module
    name: str

    def get(self) -> Any:
        return self._table()[self.name]

    def set(self, tensor: torch.Tensor) -> None:
        self._table()[self.name] = tensor

    def _table(self) -> dict[str, Any]:
        return self.module._parameters if self.name in self.module._parameters else self.module._buffers


def named_holders(model: torch.nn.Module) -> Iterator[tuple[str, Holder]]:
    """Every parameter and buffer under every name, as named before activation checkpointing or torch.compile."""
    for path, module in model.named_modules(remove_duplicate=False):
        prefix = "".join(f"{part}." for part in path.split(".") if part and part not in _WRAPPER_ATTRIBUTES)
        for table in (module._parameters, module._buffers):
            for name, tensor in table.items():
                if tensor is not None:
                    yield prefix + name, Holder(module, name)


def find_ties(model: torch.nn.Module) -> list[list[Holder]]:
    """The holders of each tensor that has several."""
    by_tensor: dict[int, dict[Holder, None]] = {}
    for _, holder in named_holders(model):
        by_tensor.setdefault(id(holder.get()), {})[holder] = None
    return [list(holders) for holders in by_tensor.values() if len(holders) > 1]


def restore_ties(ties: Iterable[list[Holder]]) -> None:
    for first, *others in ties:
        for holder in others:
            holder.set(first.get())
