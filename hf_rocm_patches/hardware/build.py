"""Which build of torch is installed, asked without importing it."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple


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
        """ROCm's major and minor, where the build says. HIP's version does not: ROCm 10.0 is HIP 7.15."""
        return _major_minor(r"^", self.rocm or "") or _major_minor(r"\+rocm", self.version)


def torch_build() -> TorchBuild | None:
    """None where torch is not installed."""
    module = sys.modules.get("torch.version")
    values = vars(module) if module else _read_version_file()
    if "__version__" not in values:
        return None
    return TorchBuild(str(values["__version__"]), values.get("hip"), values.get("cuda"), values.get("rocm"))


def is_rocm_available() -> bool:
    """Whether torch is a ROCm build. It does not say that there is a GPU."""
    build = torch_build()
    return bool(build and build.hip)


def is_amdsmi_available() -> bool:
    """Whether torch is a ROCm build and AMD's `amdsmi` package is installed. Nothing here needs that package."""
    return is_rocm_available() and _package_folder("amdsmi") is not None


def _major_minor(prefix: str, text: str) -> tuple[int, int] | None:
    match = re.search(prefix + r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else None


def _package_folder(name: str) -> str | None:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # A stand-in without a spec, as documentation builds put in sys.modules.
        return None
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
    except (OSError, SyntaxError):
        return {}
    values = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ):
                values[name] = value
    return {name: value for name, value in values.items() if isinstance(value, str)}
