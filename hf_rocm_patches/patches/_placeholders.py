"""Which buffers `from_pretrained` made without values. fsdp2-placeholders notes them here, and fsdp2-ties asks.

The notes are kept beside the model, so that nothing of ours is on it. This module imports torch.
"""

import weakref
from typing import NamedTuple

import torch
from torch.nn import Module


class _Note(NamedTuple):
    blank: torch.Tensor
    """It shares the buffer's memory and its count of writes."""
    writes: int


_notes = weakref.WeakKeyDictionary[Module, dict[str, _Note]]()
_slots: set[tuple[type, str]] = set()


def note(module: Module, name: str, buffer: torch.Tensor) -> None:
    # Some releases leave whatever the memory held. The sign survives casts and copies, and a user's zeros lack it.
    blank = buffer.detach().fill_(-0.0)
    _notes.setdefault(module, {})[name] = _Note(blank, _writes(blank))
    _slots.add((type(module), name))


def is_placeholder(module: Module, name: str, buffer: torch.Tensor) -> bool:
    """Whether `from_pretrained` made this buffer, or what it was cast or copied from, and nobody has set it since."""
    if (type(module), name) not in _slots or not _is_blank(buffer):
        return False
    if module not in _notes:  # A deep copy.
        return True
    found = _notes[module].get(name)
    if found is None or _writes(found.blank) != found.writes or buffer.shape != found.blank.shape:
        return False
    if buffer.dtype == found.blank.dtype:
        return buffer.device != found.blank.device or buffer.is_set_to(found.blank)
    return buffer.is_floating_point() and found.blank.is_floating_point()  # `Module.to` casts only these.


def _writes(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _is_blank(buffer: torch.Tensor) -> bool:
    """Whether it has the values that `note` gave. The notes miss a write through `.data`, and a copy's whole past."""
    if type(buffer) is not torch.Tensor or buffer.layout != torch.strided or buffer.to(torch.bool).any():
        return False
    return not buffer.is_floating_point() or bool(buffer.float().signbit().all())
