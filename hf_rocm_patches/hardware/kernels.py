"""The architectures that a torch holds code for."""

import re
from collections.abc import Iterable
from pathlib import Path

from hf_rocm_patches.hardware.build import torch_build
from hf_rocm_patches.hardware.packages import hip_major, library_folders, package_folder, requires_any, strings_in

_ARCHITECTURE = r"gfx\d{1,3}[0-9a-f]{2}(?![0-9a-z])"
# What `torch.cuda.get_arch_list()` splits. One name alone could be any other string of the library.
_ARCH_LIST = rb"gfx[\w:+-]+(?: (?:gfx|amdgcn)[\w:+-]+)+(?=\0)"
# PYTORCH_ROCM_ARCH in pytorch's .ci/docker/manywheel/build.sh, by the first ROCm release whose wheels all have them.
_IN_WHEELS_SINCE = {
    (5, 4): ("gfx908", "gfx90a", "gfx1030"),
    (5, 5): ("gfx1100",),
    (6, 0): ("gfx942",),
    (6, 4): ("gfx1101", "gfx1102", "gfx1200", "gfx1201"),
    (7, 0): ("gfx950",),
}
_SPLIT_WHEELS_SINCE = (7, 9)


def built_architectures() -> frozenset[str] | None:
    """Those that both torch and its rocBLAS have kernels for, as far as their files say. None where nothing does."""
    if (torch := package_folder("torch")) is None:
        return None
    if (installed := _device_packages(torch)) is not None:
        return installed
    libraries = [*torch.glob("lib/libtorch_python.so"), *torch.glob("lib/torch_python.dll")]
    own = [line for library in libraries for line in strings_in(library, _ARCH_LIST)]
    rocblas = [path.name for folder in library_folders() for path in Path(folder).glob("rocblas/library/*")]
    known = [names for listing in (own, rocblas) if (names := _architectures_in(listing))]
    return frozenset.intersection(*known) if known else None


def has_kernels(architecture: str | None) -> bool:
    """Where torch's files do not say, only this is known: ROCm 7 builds have gfx1151's, but for early nightlies."""
    built = built_architectures()
    return architecture == "gfx1151" and (hip_major() or 0) >= 7 if built is None else architecture in built


def usual_architectures(rocm: tuple[int, int] | None) -> frozenset[str]:
    """Those in pytorch.org's wheels for a ROCm release. Later releases come in a wheel for each GPU or family."""
    release = rocm or (6, 0)
    since = (names for first, names in _IN_WHEELS_SINCE.items() if first <= release < _SPLIT_WHEELS_SINCE)
    return frozenset(name for names in since for name in names)


def _device_packages(torch: Path) -> frozenset[str] | None:
    """AMD's multi-architecture torch keeps its kernels in one package for each. None for any other torch."""
    installed = [path.name for path in torch.parent.glob("amd_torch_device_*.dist-info")]
    build = torch_build()
    split = requires_any("torch", "amd[-_.]torch[-_.]device[-_.]")
    # Packages of another release are left over from an earlier torch.
    if not split and not (build and any(name.endswith(f"-{build.version}.dist-info") for name in installed)):
        return None
    return _architectures_in([*installed, *(path.name for path in torch.glob(".kpack/*"))])


def _architectures_in(texts: Iterable[str]) -> frozenset[str]:
    """None of them beside code for a whole family, which runs on GPUs that it does not name."""
    text = " ".join(texts)
    return frozenset(() if re.search(r"\d-generic|amdgcnspirv", text) else re.findall(_ARCHITECTURE, text))
