"""Replacing a name for the length of a call."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def swapped(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Set `owner.name` inside the block. Other threads see the replacement too.

    An attribute that `owner` only inherited, such as an instance's method, is inherited again afterwards.
    """
    was_own = name in vars(owner)
    previous = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if was_own:
            setattr(owner, name, previous)
        else:
            delattr(owner, name)
