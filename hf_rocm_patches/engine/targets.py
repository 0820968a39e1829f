"""The places that a patch can wrap."""

import re


class Target:
    """A function, method or property, as `package.module:name` or `package.module:Class.name`.

    Module-level aliases of a function are rebound with it. An `optional` target is one that only some of the pinned
    releases have: where it is missing, the rest of the patch still applies.
    """

    def __init__(self, path: str, *, optional: bool = False) -> None:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", path):
            raise ValueError(f"a target reads 'package.module:name', not {path!r}")
        self.module, self.name = path.split(":")
        self.optional = optional

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


class Binding(Target):
    """One module's name for a function. Other names for the same function keep the original."""


class Entry(Target):
    """The function under `key` in the dict at `path`."""

    def __init__(self, path: str, key: str, *, optional: bool = False) -> None:
        super().__init__(path, optional=optional)
        self.key = key

    def __str__(self) -> str:
        return f'{super().__str__()}["{self.key}"]'
