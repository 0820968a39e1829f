"""Faking the hardware's identity, and nothing of the libraries. Call these before the library is imported."""

import importlib.util
import multiprocessing.util
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hf_rocm_patches.hardware import Architecture, device_architecture, is_installed, is_rocm_available
from hf_rocm_patches.hardware.masks import CUDA, HIP, ROCR
from hf_rocm_patches.hardware.overrides import OVERRIDE
from hf_rocm_patches.hardware.sysroot import SYSROOT
from hf_rocm_patches.testing.sysfs import write_machine

simulated: list[str] = []
"""What this process has faked so far. `verify` reports it."""


def real_amd_gpu() -> Architecture | None:
    """The architecture of this machine's own AMD GPU, if the table has it. Starts HIP."""
    import torch  # noqa: F401 - device_architecture never imports it

    return device_architecture() if is_rocm_available() and not simulated else None


def ensure_rocm_build() -> None:
    """Use a real ROCm build as it is, and make any other look like one."""
    if not is_rocm_available():
        fake_rocm_build()


def fake_rocm_build(*, hip: str = "7.1.25424", rocm: str | None = "7.1.0", version: str | None = None) -> None:
    """Make this process's torch say that it is a ROCm build. `version` changes `torch.version.__version__` alone."""
    import torch

    torch.version.hip, torch.version.rocm, torch.version.cuda = hip, rocm, None
    torch.version.__version__ = version or torch.version.__version__
    simulated.append("a ROCm build")


def write_rocm_torch(folder: Path, *, rocm: str = "7.1.0") -> Path:
    """Fill `folder` so that, on PYTHONPATH, it makes the installed torch a ROCm build in child processes too."""
    if (spec := importlib.util.find_spec("torch")) is None or spec.origin is None:
        raise ModuleNotFoundError("torch is not installed", name="torch")
    real, links = Path(spec.origin).parent, folder / "torch"
    links.mkdir(parents=True)
    for name in set(os.listdir(real)) - {"version.py", "__pycache__"}:
        os.symlink(real / name, links / name)
    hip = f"{rocm.rpartition('.')[0]}.25424"
    (links / "version.py").write_text(f"{(real / 'version.py').read_text()}\nhip = {hip!r}\nrocm = {rocm!r}\n")
    return folder


def fake_gpu(name: str, *, count: int = 1, **properties: Any) -> None:
    """Make torch and sysfs report `count` GPUs of the architecture `name`. Nothing can be computed on them."""
    import torch

    ensure_rocm_build()
    major, minor = int(name[3:-2]), int(name[-2], 16)
    identity = {
        "name": f"AMD {name}",
        "gcnArchName": f"{name}:sramecc+:xnack-" if major == 9 else name,
        "major": major,
        "minor": minor,
        "total_memory": 64 << 30,
        "multi_processor_count": 104,
        "warp_size": 64 if major == 9 else 32,
    }
    device = SimpleNamespace(**identity | properties)
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: count
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda *_, **__: (major, minor)
    torch.cuda.get_device_properties = lambda *_, **__: device
    fake_sysfs([name] * count)
    simulated.append(name)


def fake_sysfs(architectures: Sequence[str], sockets: Sequence[str] = ("0",)) -> Path:
    """Make this process and its children find such a machine, with every GPU visible. See `write_machine`."""
    root = _scratch_folder()
    write_machine(root, architectures, sockets)
    for name in [name for name in os.environ if name.startswith((ROCR, HIP, CUDA, OVERRIDE))]:
        del os.environ[name]
    os.environ[SYSROOT] = str(root)
    return root


def ensure_installed(package: str) -> None:
    """Put an empty package in the place of a missing one, for a library that only looks whether it is there."""
    if not is_installed(package):
        folder = _scratch_folder()
        (folder / f"{package}.py").touch()
        (folder / f"{package}-1.0.dist-info").mkdir()
        (folder / f"{package}-1.0.dist-info" / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        sys.path.append(str(folder))
        simulated.append(f"an installed {package}")


def _scratch_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="hf-rocm-simulated-"))
    # Unlike atexit, this is skipped in forked ranks, and runs at the end of a multiprocessing child that set it.
    multiprocessing.util.Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
    return folder
