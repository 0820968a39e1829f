"""Ties as they are: which modules hold the same parameter. Buffers have none: `Module.to` splits them too."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

_WRAPPER_ATTRIBUTES = ("_checkpoint_wrapped_module", "_orig_mod")


class Holder(NamedTuple):
    """A module's slot for a parameter or buffer. It outlasts the tensor, and wrappers put around the module."""

    module: torch.nn.Module
    name: str

    @property
    def is_parameter(self) -> bool:
        """By the slot, since a parameter can be registered as a buffer too."""
        return self.name in self.module._parameters

    @property
    def is_persistent(self) -> bool:
        return self.name not in self.module._non_persistent_buffers_set

    def get(self) -> Any:
        return self._table()[self.name]

    def set(self, tensor: torch.Tensor) -> None:
        self._table()[self.name] = tensor

    def _table(self) -> dict[str, Any]:
        return self.module._parameters if self.is_parameter else self.module._buffers


def named_holders(model: torch.nn.Module) -> Iterator[tuple[str, Holder]]:
    """Every parameter and buffer under every name, as named before activation checkpointing or torch.compile."""
    for path, module in model.named_modules(remove_duplicate=False):
        prefix = unwrapped(f"{path}.") if path else ""
        for table in (module._parameters, module._buffers):
            for name, tensor in table.items():
                if tensor is not None:
                    yield prefix + name, Holder(module, name)


def unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPER_ATTRIBUTES)


def parameter_holders(model: torch.nn.Module) -> dict[str, Holder]:
    return {name: holder for name, holder in named_holders(model) if holder.is_parameter}


def find_ties(model: torch.nn.Module) -> list[list[Holder]]:
    """The holders of each parameter that has several."""
    by_parameter: dict[int, list[Holder]] = {}
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                by_parameter.setdefault(id(parameter), []).append(Holder(module, name))
    return [holders for holders in by_parameter.values() if len(holders) > 1]


def restore_ties(ties: Iterable[list[Holder]]) -> None:
    for tie in ties:
        # A name that the model leaves out of its state dict is still on the meta device after a load.
        parameter = next((holder for holder in tie if not holder.get().is_meta), tie[0]).get()
        for holder in tie:
            holder.set(parameter)


def tying_only(ties: list[list[Holder]], model: torch.nn.Module) -> Callable[..., None]:
    """A `tie_weights` that makes these ties and no others. Whatever else a model's own does, it still does."""
    own = getattr(model, "tie_weights", None)
    if str(getattr(own, "__module__", "")).partition(".")[0] in ("transformers", "peft"):
        own = None  # Theirs only tie by the config, and resize the head to fit.

    def tie_weights(*args: Any, **kwargs: Any) -> None:
        restore_ties(ties)
        if own is not None:
            tables = [(table, dict(table)) for each in model.modules() for table in (each._parameters, each._modules)]
            with contextlib.suppress(AttributeError, KeyError):  # It may look for a head that has since been wrapped.
                own(*args, **kwargs)
            for table, before in tables:
                table.clear()
                table.update(before)

    return tie_weights
