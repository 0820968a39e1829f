"""Variables that a patch sets for this process alone.

Children inherit them all the same, so each is noted in one more variable. A Python child that finds that note takes
them back as it starts, and decides afresh for its own GPUs and its own torch.
"""

import json
import os

_NOTE = "HF_ROCM_PATCHES_SET"
_stored: dict[str, bytes | None] = {}


def set_variable(name: str, value: str | None) -> None:
    """None unsets it."""
    take_back(name)
    _write_note(_read_note() | {name: [os.environ.get(name), value]})
    _assign(name, value)
    if stored := _as_stored(name):
        os.environb[name.encode()] = bytes(bytearray(stored))  # A copy: Python shares its b"1".
    _stored[name] = _as_stored(name)


def take_back(*names: str) -> None:
    """Undo `set_variable` for these, or for all. A value that someone else has changed since then stays."""
    note = _read_note()
    for name in note.keys() & (names or note):
        before, _ = note.pop(name)
        if is_ours(name):
            _assign(name, before)
    _write_note(note)


def is_ours(name: str) -> bool:
    """Whether its present value comes from `set_variable`."""
    note = _read_note()
    # A script that assigns the very same value has made it its own, and leaves another object there.
    is_untouched = name not in _stored or _stored[name] is _as_stored(name)
    return name in note and os.environ.get(name) == note[name][1] and is_untouched


def _as_stored(name: str) -> bytes | None:
    return os.environb.get(name.encode()) if os.supports_bytes_environ else None


def _read_note() -> dict[str, list[str | None]]:
    try:
        text = bytes.fromhex(os.environ.get(_NOTE, "")) or b"{}"
        return {name: [before, ours] for name, (before, ours) in json.loads(text).items()}
    except (AttributeError, TypeError, ValueError):
        return {}


def _write_note(note: dict[str, list[str | None]]) -> None:
    _assign(_NOTE, json.dumps(note, sort_keys=True).encode().hex() if note else None)  # It may pass through a shell.


def _assign(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
