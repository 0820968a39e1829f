"""The exceptions that ended a rank, whether or not their cause is known."""

import re
from collections.abc import Iterable

from hf_rocm_patches.explain.logs.patterns import Pattern
from hf_rocm_patches.explain.logs.search import Sighting

EXCEPTION = Pattern(r"Error(?<=\wError)(?:: |$)", lowered=False)
# torch.distributed's excepthook adds this prefix, so what has it was not caught.
_FROM_THE_HOOK = re.compile(r"\[rank\d+\]: [\w.]+Error\b")
_ENTRY_POINTS = ("<module>", "_run_module_as_main")
# What the other ranks and the launcher raise once one rank has hung or died.
_FOLLOWS = re.compile(
    r"[nr]ccl|gloo|dist\w*error|store|socket|connection|pipe|time.?out|timed out|abort|signal|"
    r"childfailed|calledprocess|actor|worker|engine",
    re.IGNORECASE,
)


def first_uncaught(exceptions: Iterable[Sighting]) -> int | None:
    """The offset of the first that a rank died of by its own doing."""
    own = (it for it in exceptions if not it.in_source and not _FOLLOWS.search(it.line))
    return min((it.offset for it in own if _is_uncaught(it)), default=None)


def _is_uncaught(exception: Sighting) -> bool:
    """A traceback that is only logged starts where it was caught, which is seldom the script's top level."""
    starts_in_script = any(it.function in _ENTRY_POINTS and not it.is_installed for it in exception.frames[:1])
    return starts_in_script or bool(_FROM_THE_HOOK.search(exception.line))
