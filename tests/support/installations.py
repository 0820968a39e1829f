"""Made-up installations, and what `doctor` finds in them."""

import os
import subprocess

import pytest

from hf_rocm_patches.doctor import diagnose
from hf_rocm_patches.problems import Setup
from tests.support.machines import write_files, write_torch


def found(*ids):
    """The findings with these ids, or all about the machine, each with its remedy in one line."""
    findings = diagnose(Setup.here())
    assert [it.message for it in findings if it.id == "check-failed"] == []
    wanted = (it for it in findings if (it.id in ids if ids else it.id != "activation"))
    return [it._replace(remedy=it.remedy.in_one_line()) for it in wanted]


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    for name in list(os.environ):
        if name.startswith(
            ("PYTORCH_", "MIOPEN_", "TRITON_", "TORCH", "NCCL_", "FI_", "SLURM_", "LD_LIBRARY_PATH", "JPY_")
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def paste(monkeypatch):
    """Runs a remedy in a real shell, and takes over the variables that it leaves."""

    def paste(remedy, shell="sh"):
        output = subprocess.run([shell, "-ec", f"{remedy}\nenv -0"], capture_output=True, text=True, check=True).stdout
        left = dict(entry.split("=", 1) for entry in output.split("\0") if entry)
        for name in os.environ.keys() - left.keys():
            monkeypatch.delenv(name)
        for name, value in left.items():
            monkeypatch.setenv(name, value)

    return paste


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    return Wheels(tmp_path / "site", monkeypatch)


class Wheels:
    """A site-packages folder with the files that real wheels have, and none of their code."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch

    def torch(self, version="2.9.1+rocm6.4", hip="6.4.43484", kernels=(), requires=()):
        write_torch(self.folder, version, hip=hip)
        self.write({f"torch/lib/rocblas/library/TensileLibrary_lazy_{name}.dat": "" for name in kernels})
        return self.add("torch", version, requires)

    def add(self, name, version, requires=(), built_as=None):
        stem = name.replace("-", "_")
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        self.write({f"{stem}-{version}.dist-info/METADATA": "\n".join(lines)})
        if built_as:
            self.write({f"{stem}/__init__.py": "raise SystemExit", f"{stem}/version.py": f"__version__ = '{built_as}'"})
        return self

    def write(self, files):
        write_files(self.folder, files)
        self._monkeypatch.syspath_prepend(self.folder)
        return self
