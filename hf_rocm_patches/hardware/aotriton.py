"""AOTriton, the library behind torch's fused attention on ROCm: its release, and what is known of it on each GPU."""

import os
import re
import sys
from pathlib import Path

from hf_rocm_patches.hardware.architectures import Architecture
from hf_rocm_patches.hardware.build import _package_folder, torch_build

Release = tuple[int, int, int]

EXPERIMENTAL = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
"""At 1, torch also uses the kernels that AOTriton calls experimental. It is read at the first attention call."""

# By torch's minor, for its own wheels. The last five are partly inferred.
_IN_UPSTREAM_TORCH = {5: (0, 7, 0), 6: (0, 8, 0), 7: (0, 9, 2), 8: (0, 10, 0), 9: (0, 11, 0)}
_IN_UPSTREAM_TORCH |= {10: (0, 11, 1), 11: (0, 11, 2), 12: (0, 11, 2), 13: (0, 12, 0), 14: (0, 13, 0)}
# From each release on. The lists are `isArchExperimentallySupported`, and before 0.9 torch's own.
_EXPERIMENTAL_FROM = {
    (0, 7, 0): "gfx1100",
    (0, 9, 0): "gfx950 gfx1201",
    (0, 10, 0): "gfx1101 gfx1150 gfx1151 gfx1200",
    (0, 11, 0): "gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200",
    (0, 11, 1): "gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1200",
    (0, 11, 2): "gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200",
    (0, 12, 0): "gfx1101 gfx1102 gfx1103 gfx1150 gfx1152 gfx1153 gfx1200",
}
_FIRST_UNKNOWN = (0, 14, 0)


def aotriton_release() -> Release | None:
    """The release in the installed torch. None off ROCm, and where nothing says."""
    if not ((build := torch_build()) and build.hip):
        return None
    try:
        header = Path(_package_folder("torch") or os.devnull, "include/aotriton/config.h").read_text("utf-8")
    except OSError:
        header = ""
    stated = {part: int(number) for part, number in re.findall(r"#define AOTRITON_VERSION_(\w+) +(\d+)", header)}
    if "MINOR" in stated:  # CMake may leave a part undefined where it is 0.
        return stated.get("MAJOR", 0), stated["MINOR"], stated.get("PATCH", 0)
    return _in_upstream_torch(build.version)


def _in_upstream_torch(version: str) -> Release | None:
    # AMD's wheels, whose versions look different, carry newer releases than torch's own.
    upstream = re.fullmatch(r"2\.(\d+)\.\d+\+rocm(\d+\.\d+|6\.2\.4)", version)
    return _IN_UPSTREAM_TORCH.get(int(upstream[1])) if upstream else None


def has_fused_attention(architecture: Architecture) -> bool:
    """Whether any release has kernels for it. The others always get torch's math back end."""
    return architecture.family not in ("GCN5", "CDNA1", "RDNA1", "RDNA2")


def is_experimental(architecture: Architecture) -> bool | None:
    """Whether the installed torch keeps this GPU's kernels behind EXPERIMENTAL. None for an unknown release."""
    if not has_fused_attention(architecture):
        return False
    release = aotriton_release()
    if release is None or not min(_EXPERIMENTAL_FROM) <= release < _FIRST_UNKNOWN:
        return None
    return architecture.name in _experimental_in(release)


def may_be_experimental(architecture: Architecture, torch: str) -> bool:
    """Like `is_experimental`, by torch's version alone. Where that does not settle it, the recent releases count."""
    release = _in_upstream_torch(torch)
    releases = [release] if release else [it for it in _EXPERIMENTAL_FROM if it >= (0, 11, 1)]
    return any(architecture.name in _experimental_in(it) for it in releases)


def _experimental_in(release: Release) -> list[str]:
    return _EXPERIMENTAL_FROM[max(it for it in _EXPERIMENTAL_FROM if it <= release)].split()


def reported_wrong(architecture: Architecture) -> str | None:
    """The address of a report that the installed torch's kernels give wrong results on this GPU.

    In doubt it counts: where our release is unknown, and where the report names no release that is free of the fault.
    """
    release, name = aotriton_release(), architecture.name

    def may_be(since: Release, before: Release = (1, 0, 0)) -> bool:
        return release is None or since <= release < before

    reports = {
        "ROCm/aotriton/pull/123": name == "gfx1100" and may_be((0, 11, 0), (0, 11, 1)),
        "ROCm/aotriton/issues/183": name == "gfx1150",
        "ROCm/aotriton/issues/210": name == "gfx1151" and sys.platform == "win32",
        "pytorch/pytorch/issues/189849": name == "gfx1151" and may_be((0, 12, 0)),
        "vllm-project/vllm-omni/issues/7484": name == "gfx1100" and may_be((0, 12, 0)),
        "pytorch/pytorch/issues/147460": has_fused_attention(architecture) and release == (0, 8, 0),
    }
    return next((f"https://github.com/{report}" for report, applies in reports.items() if applies), None)
