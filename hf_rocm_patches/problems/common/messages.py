"""What a log or an exception shows of a problem. These are words only: `explain` makes patterns of them."""

import enum
import itertools
from typing import NamedTuple

from hf_rocm_patches.problems.common.setup import Condition, Setup


def always(setup: Setup) -> bool:
    return True


def never(setup: Setup) -> bool:
    return False


def off_windows(setup: Setup) -> bool:
    return setup.system != "windows"


class Weight(enum.IntEnum):
    ERROR = 0
    VAGUE = 1
    """The part that a family of errors shares. It counts only where no precise message is in its line or before it."""
    AFTERMATH = 2
    """What any failure may end in. It counts only where no error comes before it."""
    WARNING = 3
    """The job goes on."""


class Message(NamedTuple):
    wording: str
    is_generic: bool
    weight: Weight
    frame: str | None
    """A package that must be in the traceback."""
    only: Condition
    unless: tuple[str, ...] = ()
    """Words in its line that make it harmless, or another cause's."""
    misuse_of: str | None = None
    """A package that prints the same for a slip in the user's own code."""


def wordings(template: str) -> list[str]:
    """`a {b|c}` stands for `a b` and `a c`."""
    choices = (part.split("|") for part in template.replace("}", "{").split("{"))
    return ["".join(parts) for parts in itertools.product(*choices)]


def rocm(
    *templates: str, weight: Weight = Weight.ERROR, frame: str | None = None, only: Condition = always
) -> list[Message]:
    """Messages that only ROCm's software prints. `{a|b}` is a choice, and `…` whatever varies."""
    return [Message(text, False, weight, frame, only) for template in templates for text in wordings(template)]


def generic(
    *templates: str, weight: Weight = Weight.ERROR, frame: str | None = None, only: Condition = always
) -> list[Message]:
    """Messages that any hardware prints. They count only with a sign of ROCm."""
    return [Message(text, True, weight, frame, only) for template in templates for text in wordings(template)]


def vague(*templates: str, only: Condition = always) -> list[Message]:
    """What is left of a message in any library's wording of it. Like a generic one, it needs a sign of ROCm."""
    return generic(*templates, weight=Weight.VAGUE, only=only)


def unless(words: str, messages: list[Message]) -> list[Message]:
    return [message._replace(unless=(*message.unless, words)) for message in messages]


def unless_user_called(package: str, messages: list[Message]) -> list[Message]:
    return [message._replace(misuse_of=package) for message in messages]


def hip_error(*descriptions: str, frame: str | None = None, only: Condition = always) -> list[Message]:
    """A runtime error as torch words it. Newer ROCm builds say CUDA, as NVIDIA's do."""
    choice = "{" + "|".join(descriptions) + "}"
    return [
        *rocm(f"HIP error: {choice}", frame=frame, only=only),
        *generic(f"CUDA error: {choice}", frame=frame, only=only),
    ]
