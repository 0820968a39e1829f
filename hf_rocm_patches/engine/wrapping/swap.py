"""Replacing a name for the length of a call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_INHERITED = object()
_lock = threading.RLock()
# For each swapped name, its open blocks from the oldest on, each with the value that it is to put back.
_stacks: dict[tuple[int, str], dict[object, object]] = {}


@contextmanager
def swapped(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Set `owner.name` inside the block. Other threads see the replacement too.

    Blocks may overlap and end in any order: the newest that is still open holds the name. An attribute that `owner`
    only inherited, such as an instance's method, is inherited again afterwards.
    """
    place, block = (id(owner), name), object()
    with _lock:
        previous = vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)
        _stacks.setdefault(place, {})[block] = previous
    try:
        yield
    finally:
        with _lock:
            _close(owner, name, block)


def _close(owner: object, name: str, block: object) -> None:
    stack = _stacks[id(owner), name]
    blocks = list(stack)
    previous = stack.pop(block)
    if not stack:
        del _stacks[id(owner), name]
    if block is not blocks[-1]:  # The next block will put back what this one found.
        stack[blocks[blocks.index(block) + 1]] = previous
    elif previous is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, previous)
