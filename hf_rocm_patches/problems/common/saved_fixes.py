"""The file in which `doctor --fix` keeps the variables that cured a probe, for one user and one environment."""

import contextlib
import json
import os
import platform
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hf_rocm_patches.hardware import torch_build, visible_gpus
from hf_rocm_patches.hardware.machine import working_architectures
from hf_rocm_patches.hardware.storage import fixes_file
from hf_rocm_patches.hardware.topology import read_topology

FORMAT = 1
FREE = (
    *("HSA_OVERRIDE_GFX_VERSION", "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"),
    *("HSA_ENABLE_IPC_MODE_LEGACY", "HSA_ENABLE_DXG_DETECTION"),
)
COSTLY = (
    *("TORCH_BLAS_PREFER_HIPBLASLT", "DISABLE_ADDMM_CUDA_LT", "DISABLE_ADDMM_HIP_LT", "ROCBLAS_USE_HIPBLASLT"),
    *("MIOPEN_FIND_MODE", "MIOPEN_DEBUG_AMD_WINOGRAD_FURY_RXS_F2X3", "NCCL_P2P_DISABLE", "HSA_NO_SCRATCH_RECLAIM"),
)
"""In speed or memory. The file can set no variable but these and the free ones."""


class UnusableFileError(Exception):
    pass


class NewerFileError(UnusableFileError):
    pass


class Fix(NamedTuple):
    """The fields are the keys of a fix in the file."""

    variables: dict[str, str]
    probes: list[str]
    """Those that it cured."""
    architectures: list[str]
    """Of the GPUs that were probed, less a Ryzen's own graphics beside a card."""
    torch: str
    host: str

    @classmethod
    def found_here(cls, variables: dict[str, str], probes: list[str]) -> "Fix":
        build = torch_build()
        torch = f"{build.version} (HIP {build.hip})" if build else ""
        architectures = sorted(name or "unknown" for name in working_architectures(read_topology()))
        return cls(variables, probes, architectures, torch, platform.node())

    @property
    def is_costly(self) -> bool:
        return not self.variables.keys() <= set(FREE)

    @property
    def overruled(self) -> list[str]:
        """Its variables to which the user has given another value."""
        return [name for name, value in self.variables.items() if os.environ.get(name, value) != value]

    def why_not_here(self) -> str | None:
        here = self.found_here({}, [])
        if self.torch != here.torch:
            return f"it is for torch {self.torch}"
        if self.architectures != here.architectures:
            return f"it is for {' and '.join(self.architectures) or 'other GPUs'}"
        if self.is_costly and self.host != here.host:
            return f"it costs speed or memory, and so is only for the host {self.host}"
        if "HSA_OVERRIDE_GFX_VERSION" in self.variables and len({gpu.native_arch for gpu in visible_gpus() or ()}) > 1:
            return "it would rename a GPU of another kind too"
        return None


def can_be_saved(variables: Any) -> bool:
    return isinstance(variables, dict) and all(
        name in FREE + COSTLY and isinstance(value, str) and re.fullmatch(r"[\w.]{1,32}", value, re.ASCII)
        for name, value in variables.items()
    )


def variables_to_set(fixes: Iterable[Fix]) -> dict[str, str]:
    """Those that are for this machine, less any that the user has set."""
    wanted = {name: value for fix in fixes if not fix.why_not_here() for name, value in fix.variables.items()}
    return {name: value for name, value in wanted.items() if name not in os.environ}


def read_fixes() -> list[Fix]:
    path = fixes_file()
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > 1 << 24:
            raise ValueError("it is no file of fixes")
        if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & stat.S_IWOTH):
            raise ValueError("another user can write to it")
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise NewerFileError(f"{path} is from a newer hf_rocm_patches, in format {document['format']}")
        return [_checked(Fix(**fields)) for fields in document["fixes"]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise UnusableFileError(f"{path} cannot be used ({type(error).__name__}: {error})") from error


def save_fixes(fixes: list[Fix]) -> list[Fix]:
    """In place of a damaged file, or of what the same probes found earlier. Returns what is no longer saved."""
    path, here = fixes_file(), Fix.found_here({}, [])
    if not fixes and not path.exists():
        return []
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(path.with_suffix(".lock")):
        try:
            earlier = read_fixes()
        except NewerFileError:
            raise
        except UnusableFileError:
            earlier = []
        # The probes cannot show the need of variables that the user has set too.
        kept = [
            fix
            for fix in earlier
            if fix._replace(variables={}, probes=[]) != here or fix.variables.items() <= os.environ.items()
        ]
        text = json.dumps({"format": FORMAT, "fixes": [fix._asdict() for fix in kept + fixes]}, indent=2)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (staged := Path(scratch, path.name)).touch(0o600)
            staged.write_text(f"{text}\n", "utf-8")
            staged.replace(path)
    return [fix for fix in earlier if fix not in kept and fix.variables not in (it.variables for it in fixes)]


def _checked(fix: Fix) -> Fix:
    if not can_be_saved(fix.variables):
        raise ValueError("it has a variable or a value that no remedy gives")
    if not all(isinstance(text, str) for text in [fix.torch, fix.host, *fix.probes, *fix.architectures]):
        raise ValueError("a field is not text")
    return fix


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """A cluster's nodes share a home, and may all be probed at once."""
    with path.open("a") as file:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                os.lockf(file.fileno(), os.F_LOCK, 0)
        yield
