"""Whether a message that a patch declares shows that patch's bug in this job."""

import logging
import re
from collections.abc import Iterable, Iterator

from hf_rocm_patches.engine import ROCM, Patch
from hf_rocm_patches.engine.log import say
from hf_rocm_patches.explain.logs.patterns import Pattern
from hf_rocm_patches.explain.logs.search import SearchedLog, Sighting
from hf_rocm_patches.explain.logs.tracebacks import Frame
from hf_rocm_patches.explain.match import Match
from hf_rocm_patches.explain.patch_remedies import may_cover, may_cover_installed
from hf_rocm_patches.problems import Setup

_NO_DISTRIBUTED = "torch._C._distributed_c10d"
# What Python or torch say under any library, where a patch for any hardware declares it.
_GENERIC = (_NO_DISTRIBUTED, "has no attribute", "scalar type", "another FSDP group")
# Projects that mostly run from a checkout, so that their frames look like the user's own.
_CHECKOUTS = ("torchtitan", "megatron", "vllm", "sglang", "comfy")


def patterns_of(patch: Patch) -> list[Pattern]:
    patterns = [Pattern(source, lowered=False) for source in patch.log_patterns]
    try:
        return [pattern for pattern in patterns if pattern.regex]
    except re.error as error:  # Not checked at declaration, where every job would pay for compiling them.
        say(logging.WARNING, f"ignoring the log patterns of {patch.id}: {error}")
        return []


def matches_of(patch: Patch, patterns: Iterable[Pattern], log: SearchedLog, setup: Setup) -> Iterator[Match]:
    for sighting in (sighting for pattern in patterns for sighting in log.sightings.get(pattern, ())):
        if may_cover(patch, setup.libraries.get(patch.subject.name, ())) and _fits(patch, sighting, setup):
            is_on_offer = not setup.is_here or may_cover_installed(patch)  # If not, it must not hide another remedy.
            is_certain = is_on_offer and _runs_through_target(patch, sighting)
            is_likelier = is_on_offer and sighting.runs_through(patch.subject.package)
            yield Match(patch, log.name, sighting, setup, is_certain=is_certain, is_likelier=is_likelier)


def _fits(patch: Patch, sighting: Sighting, setup: Setup) -> bool:
    if patch.log_fits and not patch.log_fits(setup, sighting):
        return False
    if not (patch.reproducer or "").startswith("hf_rocm_patches."):  # Only its author knows another package's messages.
        return True
    if sighting.in_source:
        return False
    if _NO_DISTRIBUTED in sighting.line:
        return _imported_distributed(patch, sighting)
    if patch.needs is not ROCM:
        return sighting.runs_through(patch.subject.package) or not any(words in sighting.line for words in _GENERIC)
    return setup.points_to_rocm and not _is_another_library_s(patch, sighting)


def _is_another_library_s(patch: Patch, sighting: Sighting) -> bool:
    # A device map puts accelerate's hooks around any model's forward.
    callers = [frame for frame in sighting.frames if not frame.is_in("torch") and not frame.is_in("accelerate.hooks")]
    has_library = any(frame.is_installed or any(map(frame.is_in, _CHECKOUTS)) for frame in callers)
    return has_library and not any(frame.is_in(patch.subject.package) for frame in callers)


def _runs_through_target(patch: Patch, sighting: Sighting) -> bool:
    return any(sighting.runs_through(target.module) for target in patch.fixes)


def _imported_distributed(patch: Patch, sighting: Sighting) -> bool:
    """Whether it was the patch's library that imported torch.distributed, in the way that the patch mends."""
    callers = [frame for frame in sighting.frames if not frame.is_in("torch") and not _only_imports(frame)]
    through_torchao = any(frame.is_in("torchao") for frame in callers)
    importer = next((frame for frame in reversed(callers) if not frame.is_in("torchao")), None)
    if importer is None or not importer.is_in(patch.subject.package):
        return False
    for_torchao = ["torchao" in target.name for target in patch.fixes]
    if through_torchao:
        return any(for_torchao)
    return not all(for_torchao) and (importer.function != "<module>" or _runs_through_target(patch, sighting))


def _only_imports(frame: Frame) -> bool:
    """Python's import machinery, or an import hook such as wrapt's or ours."""
    return "importlib" in frame.path or frame.function.endswith("exec_module")
