"""Patch ids as people type them, in calls, on the command line and in variables."""

import logging
import os
import re
from collections.abc import Collection

from hf_rocm_patches.engine.log import say

DISABLE = "HF_ROCM_PATCHES_DISABLE"
ENABLE = "HF_ROCM_PATCHES_ENABLE"
RESERVED = ("crash-hint",)
"""The variables take these too, though they are not patches."""


class UnknownPatchError(ValueError):
    pass


def as_written(typed: str) -> str:
    return typed.strip().lower().replace("_", "-")


def resolve(typed: str, known: Collection[str]) -> str:
    if not isinstance(typed, str):
        raise TypeError(f"a patch id is a string, not {type(typed).__name__}; pass several as separate arguments")
    patch_id = as_written(typed)
    if patch_id in known:
        return patch_id
    import difflib

    nearest = difflib.get_close_matches(patch_id, known, n=1)
    raise UnknownPatchError(f"unknown patch {typed!r}" + "".join(f"; did you mean {name!r}?" for name in nearest))


def is_listed(patch_id: str, variable: str) -> bool:
    return patch_id in map(as_written, _typed_in(variable))


def listed_in(variable: str, known: Collection[str]) -> set[str]:
    """The known ids in an environment variable. Each unknown one costs a warning."""
    ids = set()
    for typed in _typed_in(variable):
        try:
            ids.add(resolve(typed, [*known, *RESERVED]))
        except UnknownPatchError as error:
            say(logging.WARNING, f"{variable} names an {error}")
    return ids


def with_added(variable: str, *patch_ids: str) -> str:
    """The variable's value with these too. What the user listed stays, also the id of a patch that is not installed."""
    return ",".join(dict.fromkeys([*_typed_in(variable), *patch_ids]))


def _typed_in(variable: str) -> list[str]:
    return re.findall(r"[^,\s]+", os.environ.get(variable, ""))
