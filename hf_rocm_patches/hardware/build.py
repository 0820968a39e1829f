"""Which build of torch is installed, asked without importing it."""

import functools
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from hf_rocm_patches.hardware.modules import locate, namespace_of

_HIP_OF_ROCM_10 = (7, 15)
_BUILD_FLAGS = "share/cmake/Caffe2/Caffe2Targets.cmake"


class TorchBuild(NamedTuple):
    """The values in `torch.version`."""

    version: str
    hip: str | None
    cuda: str | None
    rocm: str | None

    @property
    def release(self) -> tuple[int, int] | None:
        """torch's major and minor. A nightly counts as the release that it leads to."""
        return _major_minor(r"^", self.version)

    @property
    def rocm_release(self) -> tuple[int, int] | None:
        """ROCm's major and minor, where the build says.

        AMD's `+git` and `+rocmsdk` builds often name only HIP's release, which is ROCm's up to a point.
        """
        if stated := _major_minor(r"^", self.rocm or "") or _major_minor(r"\+rocm", self.version):
            return stated
        if "+rocmsdk" in self.version and (packaged := _packaged_rocm(tuple(sys.path))):
            return packaged
        hip = _major_minor(r"^", self.hip or "")
        return hip if hip and hip < _HIP_OF_ROCM_10 else None

    def rocm_before(self, release: tuple[int, int]) -> bool | None:
        """Whether torch was built for an older ROCm than `release`. None where nothing settles that."""
        if own := self.rocm_release:
            return own < release
        hip = _major_minor(r"^", self.hip or "")
        return False if hip and hip >= release else None  # ROCm's number is never below HIP's.


def torch_build() -> TorchBuild | None:
    """None where torch is not installed."""
    values = namespace_of("torch.version") or _read_version_file()
    if "__version__" not in values:
        return None
    return TorchBuild(str(values["__version__"]), values.get("hip"), values.get("cuda"), values.get("rocm"))


def is_rocm_available() -> bool:
    """Whether torch is a ROCm build. It does not say that there is a GPU."""
    build = torch_build()
    return bool(build and build.hip)


def is_amdsmi_available() -> bool:
    """Whether torch is a ROCm build and AMD's `amdsmi` package is installed. Nothing here needs that package."""
    return is_rocm_available() and is_installed("amdsmi")


def has_distributed() -> bool | None:
    """Whether torch was built with torch.distributed. None where unknown."""
    extension = sys.modules.get("torch._C")
    if extension and not hasattr(extension, "_c10d_init"):
        return False
    try:
        with open(os.path.join(_package_folder("torch") or os.devnull, _BUILD_FLAGS), "rb") as file:
            return b"USE_DISTRIBUTED" in file.read()
    except OSError:  # A slimmed installation. Linux builds have it unless someone turned it off.
        return True if sys.platform == "linux" else None


def is_installed(package: str) -> bool:
    """Whether this top-level package could be imported. It is not."""
    return _package_folder(package) is not None


@functools.cache
def _packaged_rocm(path: tuple[str, ...]) -> tuple[int, int] | None:
    """The release of the `rocm` package, which a `+rocmsdk` build runs on. AMD has also numbered it 0.1.dev0."""
    from importlib import metadata

    texts = (found.read_text("METADATA") or "" for found in metadata.distributions(name="rocm", path=list(path)))
    release = _major_minor(r"(?m)^Version: *", next(texts, ""))
    return release if release and release[0] else None


def _major_minor(prefix: str, text: str) -> tuple[int, int] | None:
    match = re.search(prefix + r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else None


def _package_folder(name: str) -> str | None:
    spec = locate(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def _read_version_file() -> Mapping[str, str]:
    folder = _package_folder("torch")
    return _string_assignments(os.path.join(folder, "version.py")) if folder else {}


@functools.cache
def _string_assignments(path: str) -> Mapping[str, str]:
    import ast

    try:
        with open(path, "rb") as file:
            statements = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):  # Python 3.10 raises the last for a null byte.
        return {}
    values = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ):
                values[name] = value
    return {name: value for name, value in values.items() if isinstance(value, str)}
