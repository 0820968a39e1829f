"""The packages that are compiled against torch: whether they were built for this one, and the build that is."""

import re
from collections.abc import Iterator

from packaging.version import Version

from hf_rocm_patches.hardware.packages import as_version, installed_release, package_folder, requirements_of, strings_in
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.problem import Finding
from hf_rocm_patches.problems.common.remedy import Remedy
from hf_rocm_patches.problems.common.setup import Setup

_PYTORCH_INDEX = "https://download.pytorch.org/whl"
REPLACE = "python -m pip install --force-reinstall --no-deps --index-url"
# The minor release that goes with each of torch 2's, from the projects' own tables.
_TORCHCODEC_MINORS = {5: (1,), 6: (2,), 7: (3, 4, 5), 8: (6, 7), 9: (8, 9), 10: (10,), 11: (11,)}
_TORCHVISION_LEAD = 15
# From these releases on, they fit torch 2.11 and any later one.
_STABLE_SINCE = {"torchaudio": (2, 11), "torchcodec": (0, 12)}
# A library names those that it needs near its start, and flash-attn's can have a gigabyte.
_NEEDED_LIBRARIES_END = 1 << 25


def detect_other_build(name: str, setup: Setup) -> Iterator[Finding]:
    if (torch := setup.torch) and (version := _version_of(name)) and (fault := _other_build(name, version, torch)):
        remedy = Remedy("Or build it against this torch.", command=f"python -m pip uninstall -y {name}")
        if _minors_for(name, torch):
            remedy = replace_companion(name, setup)
        yield Finding("warning", f"{name} {version} {fault}, but torch is {torch}.", remedy)


def replace_companion(name: str, setup: Setup) -> Remedy:
    if command := companion_line(name, setup.torch):
        return Remedy(f"That is the build for torch {setup.torch}, which stays as it is.", command=command)
    note = "This replaces torch too. To keep it, install the release that goes with it, from the index it came from."
    return install_torch(setup, note)


def cpu_build_line(wheel: str) -> str:
    return f"{REPLACE} {_PYTORCH_INDEX}/cpu {wheel}"


def companion_line(name: str, torch: Version | None) -> str | None:
    """The line that installs this package's build for this torch and nothing else, where that build is known."""
    if torch is None or torch.major != 2 or not (minors := _minors_for(name, torch)):
        return None
    # Each of torchvision's releases, and of torchaudio's until it was stable, requires one release of torch exactly.
    in_step = torch.minor > 0 and (name == "torchvision" or (name == "torchaudio" and torch.minor < 11))
    wheel = f'"{name}=={2 if name == "torchaudio" else 0}.{minors[-1]}.{torch.micro if in_step else "*"}"'
    if name == "torchcodec":
        return cpu_build_line(wheel)
    index = index_of(torch)
    return f"{REPLACE} {index} {wheel}" if index else None


def index_of(torch: Version) -> str | None:
    """Only a release from pytorch.org says where it came from. Other labels with three numbers are AMD's."""
    from_pytorch = re.fullmatch(r"rocm(\d+\.\d+|5\.4\.2|6\.2\.4)", torch.local or "") and not torch.is_prerelease
    return f"{_PYTORCH_INDEX}/{torch.local}" if from_pytorch else None


def is_from_source(version: Version) -> bool:
    """AMD's wheels name a commit too, as in 3.8.0+git669b31ac.rocm10.1.0."""
    return bool(version.local) and not re.search(r"rocm|^cpu|^cu\d", version.local or "")


def _version_of(name: str) -> Version | None:
    """With the build's label, such as +cu128, which a wheel from PyPI has only in its version.py."""
    folder = package_folder(name.replace("-", "_"))
    labelled = strings_in(folder / "version.py", rb"__version__ = ['\"]([^'\"]+\+[^'\"]+)") if folder else []
    return as_version(labelled[0] if labelled else installed_release(name))


def _other_build(name: str, version: Version, torch: Version) -> str | None:
    label = version.local or ""
    if re.match(r"cu\d", label) or _files_are_for_cuda(name):
        return "is a CUDA build"
    if label == "cpu" and name != "torchcodec":  # Which decodes on the CPU under ROCm anyway.
        return "is a CPU build"
    theirs, ours = (re.search(r"rocm(\d+)\.", text) for text in (label, torch.local or ""))
    if theirs and ours and theirs[1] != ours[1]:
        return f"was built for ROCm {theirs[1]}"
    return None if _fits_release(name, version, torch) else "was built for another release of torch"


def _files_are_for_cuda(name: str) -> bool:
    """For the packages whose versions often have no label."""
    if name == "xformers" and (folder := package_folder(name)):
        return strings_in(folder / "cpp_lib.json", rb'"(cuda|hip)": *"?\d') == ["cuda"]
    if name == "flash-attn" and (folder := package_folder("flash_attn")):
        libraries = folder.parent.glob("flash_attn_2_cuda*.so")  # So named on ROCm too.
        return any(strings_in(library, rb"libcudart\.so", _NEEDED_LIBRARIES_END) for library in libraries)
    return False


def _fits_release(name: str, version: Version, torch: Version) -> bool:
    """Only the major and minor count: AMD itself ships wheels whose last numbers differ."""
    if (requirement := requirements_of(name).get("torch")) and requirement.specifier:
        if pins := [as_version(it.version.removesuffix(".*")) for it in requirement.specifier if it.operator == "=="]:
            return any(pin is None or pin.release[:2] == torch.release[:2] for pin in pins)
        return requirement.specifier.contains(torch.base_version)
    # Built from source, it was compiled against the torch beside it, whatever the numbers say.
    if is_from_source(version) or (torch.is_prerelease and version.is_prerelease) or torch.major != 2:
        return True
    if name in _STABLE_SINCE and version.release[:2] >= _STABLE_SINCE[name]:
        return torch.minor >= 11
    return version.minor in (minors := _minors_for(name, torch)) or not minors


def _minors_for(name: str, torch: Version) -> tuple[int, ...]:
    """Empty where nothing is known."""
    return {
        "torchvision": (torch.minor + _TORCHVISION_LEAD,),
        "torchaudio": (min(torch.minor, 11),),
        "torchcodec": _TORCHCODEC_MINORS.get(torch.minor, (12,) if torch.minor > 11 else ()),
    }.get(name, ())
