"""Everything that we say in a user's job, each line once.

Rank 0 warns of what all ranks share. What is wrong in one process is said by that process, with its rank.
"""

import functools
import logging
import os
import sys

LOG = "HF_ROCM_PATCHES_LOG"
_LEVELS = {"debug": logging.INFO, "info": logging.INFO, "warning": logging.WARNING, "": logging.WARNING}
_logger = logging.getLogger("hf_rocm_patches")
_said: set[str] = set()
_acted: set[str] = set()


def inform(patch_id: str, message: str) -> None:
    """Say what a patch changed, and how to turn it off."""
    _acted.add(patch_id)
    say(logging.INFO, _from_patch(patch_id, message))


def warn(patch_id: str, message: str) -> None:
    """Like `inform`, for a change that takes away something the user asked for or makes the job slower."""
    _acted.add(patch_id)
    say(logging.WARNING, _from_patch(patch_id, message))


def warn_here(patch_id: str, message: str) -> None:
    """Like `warn`, for what is wrong in this process and perhaps in no other. Any rank says it."""
    _acted.add(patch_id)
    say_here(_from_patch(patch_id, message))


def caution(patch_id: str, message: str, *, here: bool = False, then: str = "") -> None:
    """Like `warn`, or `warn_here`, where the patch has changed nothing. `then` comes last, and may end in a command."""
    text = f"{_from_patch(patch_id, message.rstrip())} {then}".rstrip()
    say_here(text) if here else say(logging.WARNING, text)


def has_acted(patch_id: str) -> bool:
    return patch_id in _acted


def say_which_acted() -> None:
    say(logging.INFO, f"patches that acted: {', '.join(sorted(_acted)) or 'none'}")


def say(level: int, message: str) -> None:
    if level < logging.WARNING and shows_info():
        _print_once(message)
    elif level < logging.WARNING or is_rank_zero():
        _log_once(level, message)


def say_here(message: str) -> None:
    _log_once(logging.WARNING, _with_rank(message))


@functools.cache
def shows_info() -> bool:
    level = _LEVELS.get(os.environ.get(LOG, "").strip().lower())
    if level is None:
        say(logging.WARNING, f"{LOG} takes info or warning, not {os.environ[LOG]!r}")
    return level == logging.INFO


def is_rank_zero() -> bool:
    return not rank()


def rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    # The function is missing while torch is being imported, and in builds without torch.distributed.
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank()
    from hf_rocm_patches.hardware.launch import launched_rank

    return launched_rank()


def _log_once(level: int, message: str) -> None:
    if message not in _said:
        _said.add(message)
        # Named in the text, since Python prints the bare message where logging is not configured.
        _logger.log(level, "hf_rocm_patches: %s", message)


def _print_once(message: str) -> None:
    """Past `logging`, which a front end may configure to drop the line, and whose settings stay as they are."""
    if message not in _said and sys.stderr:
        _said.add(message)
        sys.stderr.write(f"hf_rocm_patches: {_with_rank(message)}\n")


def _with_rank(message: str) -> str:
    return message if (own := rank()) is None else f"rank {own}: {message}"


def _from_patch(patch_id: str, message: str) -> str:
    return f"{patch_id}: {message.rstrip('.')}. HF_ROCM_PATCHES_DISABLE={patch_id} turns this off."
