"""What is known of the machine and the software that a job runs on, or ran on."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from packaging.version import Version

from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.hardware.architectures import architecture_named, is_integrated
from hf_rocm_patches.hardware.kernels import built_architectures, usual_architectures
from hf_rocm_patches.hardware.machine import amd_adapters, has_amd_gpu, has_nvidia_gpu
from hf_rocm_patches.hardware.overrides import OVERRIDE, parse_override
from hf_rocm_patches.hardware.packages import as_version, installed_release
from hf_rocm_patches.hardware.products import architecture_of_product
from hf_rocm_patches.hardware.system import System, current_system
from hf_rocm_patches.hardware.topology import Topology, read_topology

EVERY_SYSTEM: frozenset[System] = frozenset(("linux", "wsl", "windows"))
Condition = Callable[["Setup"], bool]


class Sign:
    """A circumstance of a job, and the condition that a set-up has it.

    `patterns` show it in a log: regular expressions in lower case, which are fastest where they start with plain text.
    `here` shows it on this machine.
    """

    declared: ClassVar[list["Sign"]] = []

    def __init__(self, *patterns: str, here: Callable[[], object] = bool) -> None:
        self.patterns, self._here = patterns, here
        self.declared.append(self)

    def __call__(self, setup: "Setup") -> bool:
        return self in setup.signs or (setup.is_here and bool(self._here()))

    def is_absent(self, setup: "Setup") -> bool:
        return not self(setup)


_INSTINCT = Sign(r"amd instinct(?! mi\d\d\b)")
# Jupyter sets this variable for its kernels, and not for its terminals.
NOTEBOOK = Sign(r"ipykernel", r"ipython-input", r"cell in ?\[", here=lambda: "JPY_PARENT_PID" in os.environ)


@dataclass(frozen=True, kw_only=True, eq=False)
class Setup:
    """Whatever is None or empty is unknown."""

    amd: bool = False
    nvidia: bool = False
    architectures: frozenset[str] = frozenset()
    systems: frozenset[System] = EVERY_SYSTEM
    """Those that are not ruled out."""
    rocm: tuple[int, int] | None = None
    torch: Version | None = None
    libraries: Mapping[str, frozenset[Version]] = field(default_factory=dict)
    """The releases that the logs state. Ask `release` for one."""
    override: str | None = None
    """HSA_OVERRIDE_GFX_VERSION."""
    signs: frozenset[Sign] = frozenset()
    """Those that the logs show."""
    is_here: bool = False
    """Whether the job is taken to run, or to have run, on this machine."""
    is_from_logs: bool = False
    """If so, its releases may not be the installed ones."""
    is_the_job: bool = False
    """Whether this is the job's own process, which alone has the job's variables for certain."""
    found: dict[str, list[Any]] = field(default_factory=dict, repr=False)
    """Each problem's findings on this machine, once it has looked."""

    @classmethod
    def here(cls, *, is_the_job: bool = False) -> "Setup":
        topology, build, override = read_topology(), torch_build(), os.environ.get(OVERRIDE, "")
        names = [gpu.native_arch for gpu in topology.gpus] if topology else map(architecture_of_product, amd_adapters())
        return cls(
            amd=has_amd_gpu(topology) or bool(build and build.hip),
            nvidia=has_nvidia_gpu(),
            architectures=frozenset(filter(None, names)),
            systems=frozenset([current_system()]),
            rocm=build.rocm_release if build else None,
            torch=as_version(build and build.version),
            override=override.strip() if parse_override(override) else None,
            is_here=True,
            is_the_job=is_the_job,
        )

    def release(self, library: str) -> Version | None:
        """By the name that pip installs: the one that the logs state, or else the installed one if the job ran here."""
        if stated := self.libraries.get(library):
            return min(stated) if len(stated) == 1 else None
        return as_version(installed_release(library)) if self.is_here else None

    @cached_property
    def topology(self) -> Topology | None:
        return read_topology() if self.is_here else None

    @property
    def can_open_gpu(self) -> bool:
        return bool(self.topology and self.topology.usable_gpus)

    @property
    def points_to_rocm(self) -> bool:
        """Whether a message that any hardware prints may be given a ROCm cause."""
        return self.amd and not self.nvidia

    @property
    def has_only_nvidia(self) -> bool:
        """A ROCm package prints its messages on such a machine too, where no remedy for ROCm would help."""
        return self.nvidia and not self.architectures and not self.is_instinct

    @property
    def system(self) -> System:
        """The one to write commands for."""
        return "linux" if "linux" in self.systems else max(self.systems)

    @property
    def in_notebook(self) -> bool:
        return NOTEBOOK(self)

    @property
    def is_instinct(self) -> bool:
        if not self.architectures:
            return _INSTINCT(self)
        return any(found.is_cdna for found in map(architecture_named, self.architectures) if found)

    @property
    def is_rdna(self) -> bool:
        return any(found.is_rdna for found in map(architecture_named, self.architectures) if found)

    @cached_property
    def has_kernels(self) -> bool:
        """Whether torch is known to have kernels for every GPU, or the usual wheels for its ROCm release have."""
        built = built_architectures() if self.is_here else None
        if built is None and self.system != "windows":  # Where each wheel is for one family.
            built = usual_architectures(self.rocm)
        return bool(self.architectures) and self.architectures <= (built or frozenset())

    @property
    def has_mixed_gpus(self) -> bool:
        """Whether there is an integrated GPU beside a discrete one."""
        return {True, False} <= set(map(is_integrated, self.architectures))

    @property
    def is_too_old_for_rdna4_fp8(self) -> bool:
        """torch refuses RDNA4's FP8 formats where it was built for a ROCm before 6.5."""
        return self.has("gfx1200", "gfx1201") and self.rocm is not None and self.rocm < (6, 5)

    def has(self, *architectures: str) -> bool:
        return not self.architectures.isdisjoint(architectures)

    def may_have(self, *architectures: str) -> bool:
        return not self.architectures or self.has(*architectures)
