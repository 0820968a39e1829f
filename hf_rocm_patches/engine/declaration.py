"""How a patch describes itself. A mistake in a declaration raises here, before anything is wrapped."""

import enum
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from packaging.version import Version

from hf_rocm_patches.engine.targets import Target

ID_PATTERN = r"[a-z0-9]+(-[a-z0-9]+)*"

Fix = Callable[..., Any]
"""Called as `fix(original, *args, **kwargs)`. For a method or a property, `args` begins with the instance."""


class Evidence(str, enum.Enum):
    REPRODUCED = "reproduced"
    SIMULATED = "simulated"
    REPORTED = "reported"


class Needs(enum.Enum):
    ANY_BUILD = "any"
    ROCM = "ROCm"


ANY_BUILD = Needs.ANY_BUILD
ROCM = Needs.ROCM


class Carry(enum.Enum):
    """When a patch stays on for a release that is newer than its `tested_through`."""

    SAME_SOURCE = "same source"
    """While its targets, and what it `relies_on`, are as they were on the last tested release."""
    GUARD = "guard"
    """While its targets exist and the fix fits their signatures. For a fix that acts only where stock cannot work."""
    NEVER = "never"


@dataclass(frozen=True)
class Library:
    """`name` is what pip installs, `package` what Python imports. Builds under `other_names` are preferred."""

    name: str
    package: str
    oldest_supported: str | None = None
    other_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        Version(self.oldest_supported or "0")


@dataclass(frozen=True)
class Releases:
    """From `since` up to but not including `fixed_in`, or through the whole minor series of `tested_through`.

    With neither, it is tested through `since`. `fix_read_in_source` marks a `fixed_in` that no reproducer can see, such
    as a mended native library: it was read in upstream's source, and the matrix neither proves nor disproves it.
    """

    since: str
    fixed_in: str | None = None
    tested_through: str | None = None
    fix_read_in_source: bool = False

    def __post_init__(self) -> None:
        if self.fix_read_in_source and not self.fixed_in:
            raise ValueError("fix_read_in_source needs fixed_in")
        if self.fixed_in and self.tested_through:
            raise ValueError("a pin has fixed_in or tested_through, not both")
        end = self.fixed_in or self.tested_through or self.since
        if not self.fixed_in:
            object.__setattr__(self, "tested_through", end)
        if Version(end) < Version(self.since):
            raise ValueError(f"a pin cannot end at {end}, before it starts at {self.since}")

    def __str__(self) -> str:
        if self.tested_through:
            last = Version(self.tested_through)
            return f"{self.since} through {last.major}.{last.minor}"
        return f"{self.since}, fixed in {self.fixed_in}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Patch:
    """One fix for one library. docs/writing-a-patch.md explains each field."""

    id: str
    summary: str
    library: Library | str
    releases: Releases
    evidence: Evidence
    wraps: Mapping[Any, Fix] = field(default_factory=dict)  # Keys are Target objects, or the paths of plain ones.
    needs: Needs = ANY_BUILD
    when: str | None = None
    opt_in: bool = False
    symptom: str = ""
    cause: str = ""
    log_patterns: tuple[str, ...] = ()
    log_fits: Callable[[Any, Any], object] | None = None
    upstream: str | None = None
    reproducer: str | None = None
    carry: Carry | None = None
    relies_on: tuple[str, ...] = ()
    fingerprints: "str | os.PathLike[str] | None" = None
    could_act: Callable[[], bool] | None = None
    on_import: Callable[[], None] | None = None
    on_revert: Callable[[], None] | None = None
    bypasses: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(ID_PATTERN, self.id):
            raise ValueError(f"a patch id is lower-case words joined by '-', not {self.id!r}")
        kinds = {"releases": Releases, "evidence": Evidence, "needs": Needs, "log_patterns": tuple, "relies_on": tuple}
        for name, kind in kinds.items():
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{self.id}: {name} must be a {kind.__name__}")
        if not isinstance(self.carry, Carry | None):
            raise TypeError(f"{self.id}: carry must be a Carry")
        if self.could_act is not None and not callable(self.could_act):
            raise TypeError(f"{self.id}: could_act must be a function")
        if self.on_import is not None and not (callable(self.on_import) and isinstance(self.library, Library)):
            raise TypeError(f"{self.id}: on_import must be a function, and library a Library")
        # A patch that no supported release needs keeps its id, and may give up its fix.
        if not (self.fixes or self.on_import or self.is_obsolete) or not all(map(callable, self.fixes.values())):
            raise ValueError(f"{self.id}: wraps must map at least one target to a function")
        if not all(isinstance(pattern, str) for pattern in self.log_patterns):
            raise TypeError(f"{self.id}: log_patterns must hold strings")
        for target in self.ground:
            if not f"{target.module}.".startswith(f"{self.subject.package}."):
                raise ValueError(f"{self.id}: {target} is outside {self.subject.package}; a patch has one library")

    @cached_property
    def fixes(self) -> dict[Target, Fix]:
        return {key if isinstance(key, Target) else Target(key): fix for key, fix in self.wraps.items()}

    @cached_property
    def ground(self) -> list[Target]:
        """What the fix stands on: its targets, and then what it relies on."""
        return [*self.fixes, *map(Target, self.relies_on)]

    @property
    def is_obsolete(self) -> bool:
        """Whether the oldest supported release of its library has upstream's fix."""
        oldest = self.library.oldest_supported if isinstance(self.library, Library) else None
        return bool(oldest and self.releases.fixed_in and Version(self.releases.fixed_in) <= Version(oldest))

    @cached_property
    def subject(self) -> Library:
        """`library`, spelled out where it was given by name alone."""
        if isinstance(self.library, Library):
            return self.library
        return Library(self.library, package=next(iter(self.fixes)).module.partition(".")[0])


class Unloadable(Patch):
    """Keeps the place of a patch whose declaration raised. Its `cause` says why."""

    def __post_init__(self) -> None:
        pass

    @classmethod
    def because(cls, error: BaseException, patch_id: str, library: Library) -> "Unloadable":
        return cls(
            id=patch_id,
            summary="A patch that could not be loaded",
            library=library,
            releases=Releases(since="0"),
            evidence=Evidence.REPORTED,
            wraps={},
            cause=f"{type(error).__name__}: {error}",
        )
