"""What the package adds to starting Python and to importing the libraries, in instructions, counted by valgrind.

Run `python -m benchmarks.startup` from the checkout, in the test environment, with valgrind installed.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from hf_rocm_patches.hardware.sysroot import KFD_DEVICE, SYSROOT
from hf_rocm_patches.testing.simulation import write_rocm_torch
from hf_rocm_patches.testing.sysfs import write_machine

ROOT = Path(__file__).resolve().parents[1]
LIBRARIES = Path(sysconfig.get_path("purelib"))  # Python reads no .pth file on PYTHONPATH.
BUILD_A_MODEL = {
    "accelerate": "import accelerate, torch; accelerate.Accelerator().prepare(torch.nn.Linear(2, 2))",
    "transformers": "import transformers as t; t.GPT2Model(t.GPT2Config(vocab_size=8, n_embd=12, n_layer=1))",
}


class Ratio(NamedTuple):
    name: str
    before: int
    after: int
    limit: float


class Environment:
    """A virtual environment without pip and setuptools, so with no other .pth file."""

    def __init__(self, folder: Path, *, with_us: bool) -> None:
        venv.create(folder, symlinks=True)
        self.folder, self._python = folder, folder / "bin" / "python"
        if with_us:
            install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-cache", "--python", self._python, ROOT]
            subprocess.run(list(map(str, install)), check=True)

    def output(self, code: str, *path: Path, prefix: tuple[str, ...] = ()) -> str:
        variables = {"PYTHONHASHSEED": "0", "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        variables |= {"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {}
        variables |= {SYSROOT: str(path[0])} if path and (path[0] / KFD_DEVICE).exists() else {}
        command = [*prefix, str(self._python), "-c", code]
        result = subprocess.run(command, env=variables, cwd=self.folder, capture_output=True, text=True, check=True)
        return result.stdout + result.stderr

    def instructions(self, code: str, *path: Path) -> int:
        self.output(code, *path)  # Fills the bytecode caches.
        valgrind = ("valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={os.devnull}")
        return int(re.findall(r"I\s+refs:\s+([\d,]+)", self.output(code, *path, prefix=valgrind))[-1].replace(",", ""))


def start_up(stock: Environment, ours: Environment) -> Iterator[Ratio]:
    yield Ratio("python -c pass", stock.instructions("pass"), ours.instructions("pass"), 1.06)


def imports(stock: Environment, ours: Environment) -> Iterator[Ratio]:
    code = "import accelerate"
    with_us = ours.instructions(code, LIBRARIES)
    yield Ratio(code, stock.instructions(code, LIBRARIES), with_us, 1.05)

    crowded = Environment(ours.folder.with_name("more"), with_us=True)
    [patches] = crowded.folder.rglob("hf_rocm_patches/patches")
    declaration = (patches / "peft/peft_torchao_no_distributed/__init__.py").read_text()
    for number in range(300):
        (folder := patches / "peft" / f"copy_{number}").mkdir()
        (folder / "__init__.py").write_text(declaration.replace("peft-torchao-no-distributed", f"copy-{number}"))
    yield Ratio(f"{code}, with 300 more patches for peft", with_us, crowded.instructions(code, LIBRARIES), 1.001)


def radeon(stock: Environment, ours: Environment) -> Iterator[Ratio]:
    """Where the most patches set themselves up as torch is imported."""
    code, machine = "import accelerate", write_rocm_torch(ours.folder / "radeon")
    write_machine(machine, ["gfx1100"])
    counts = [environment.instructions(code, machine, LIBRARIES) for environment in (stock, ours)]
    yield Ratio(f"{code}, on a simulated Radeon", counts[0], counts[1], 1.12)


def carrying(_stock: Environment, ours: Environment) -> Iterator[Ratio]:
    """On a ROCm build, where the most patches apply. Only the metadata names a newer release, so every one is read."""
    rocm = write_rocm_torch(ours.folder / "rocm")
    for library, code in BUILD_A_MODEL.items():
        tested, counts = Version(metadata.version(library)), []
        for release in (str(tested), f"{tested.major}.{tested.minor + 1}.0"):
            (info := ours.folder / release / f"{library}-{release}.dist-info").mkdir(parents=True)
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {library}\nVersion: {release}\n")
            path = (info.parent, rocm, LIBRARIES)
            statuses = ours.output("import hf_rocm_patches; print(hf_rocm_patches.status())", *path)
            if (f"carried from {library}" in statuses) != (release != str(tested)):
                raise RuntimeError(f"the installed {library} must be the last tested one")
            counts.append(ours.instructions(code, *path))
        yield Ratio(f"importing a newer {library} and building a model", counts[0], counts[1], 1.03)


PARTS: dict[str, Callable[[Environment, Environment], Iterator[Ratio]]] = {
    "start-up": start_up,
    "imports": imports,
    "radeon": radeon,
    "carrying": carrying,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="all but start-up take minutes")
    only = parser.parse_args().only
    too_costly = False
    with tempfile.TemporaryDirectory() as folder:
        stock, ours = Environment(Path(folder, "none"), with_us=False), Environment(Path(folder, "ours"), with_us=True)
        for name in [only] if only else PARTS:
            for ratio in PARTS[name](stock, ours):
                factor = ratio.after / ratio.before
                print(
                    f"{ratio.name}: {factor:.4f}x, at most {ratio.limit} ({ratio.before:,} to {ratio.after:,})",
                    flush=True,
                )
                too_costly |= factor > ratio.limit
    return int(too_costly)


if __name__ == "__main__":
    sys.exit(main())
