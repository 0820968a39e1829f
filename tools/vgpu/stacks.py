"""The two builds of ROCm and the driver that stands in for the kernel's, each set up once in the cache folder."""

import contextlib
import fcntl
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tools import overlays

CACHE = overlays.CACHE.parent / "rocm"
_DRIVER_SOURCE = Path(__file__).with_name("driver")
_DEBIAN_PACKAGES = (
    *("libamdhip64-7", "librocblas5", "libmiopen1", "librccl1", "libhipblaslt1", "rocminfo"),
    # For the kernels that hipRTC and MIOpen compile.
    *("libamdhip64-dev", "librocblas-dev", "libmiopen-dev", "librccl-dev", "libhipblaslt-dev"),
    *("rocm-device-libs-22", "libstdc++-16-dev"),
    # For bitsandbytes' library.
    *("libhipblas3", "librocsolver0", "libfmt11"),
)


class SetupError(Exception):
    pass


class Stack(NamedTuple):
    folder: Path
    loader: Path
    """The ld.so that starts Python. Debian's libraries need the glibc that they came with."""
    libraries: tuple[Path, ...]
    rocm: str
    hip: str


def conda_forge() -> Stack:
    """HIP and hipRTC 6.3.3, and UCX for its signal handlers: 500 MB."""
    folder = _made_once("conda-forge", _install_from_conda_forge)
    return Stack(folder, Path("/lib64/ld-linux-x86-64.so.2"), (folder / "lib",), "6.3.3", "6.3.42134")


def debian() -> Stack:
    """ROCm 7.2 with rocBLAS, hipBLASLt, MIOpen and RCCL: 4 GB. Nothing is installed on the machine."""
    folder = _made_once("debian", _unpack_from_debian)
    libraries = folder / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    return Stack(folder, loader, (libraries, folder / "usr/lib/llvm-22/lib"), "7.2.4", "7.2.53211")


STACKS = {"conda-forge": conda_forge, "debian": debian}


def driver() -> Path:
    """The library to preload, compiled anew whenever its source changes."""
    sources = sorted(_DRIVER_SOURCE.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    def compile_into(folder: Path) -> None:
        folder.mkdir()
        # The C library declares its paths as never NULL, and the libraries pass NULL all the same.
        flags = ["-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-delete-null-pointer-checks"]
        files = [path for path in sources if path.suffix == ".c"]
        _run([_program("cc"), *flags, f"-I{_DRIVER_SOURCE}", "-o", folder / "vgpu.so", *files])

    return _made_once(f"driver-{digest[:12]}", compile_into) / "vgpu.so"


def _made_once(name: str, make: Callable[[Path], None]) -> Path:
    """Made in place, since a conda environment cannot be moved. A marker tells a whole folder from a part."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".whole").exists():
            print(f"Setting up {folder}", file=sys.stderr)
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)
            make(folder)
            (folder / ".whole").touch()
    return folder


def _install_from_conda_forge(folder: Path) -> None:
    create = [_program("micromamba", "mamba", "conda"), "create", "--yes", "--quiet", "--prefix", str(folder)]
    _run([*create, "--override-channels", "--channel", "conda-forge", "hip-runtime-amd=6.3.3", "ucx=1.22"])


def _unpack_from_debian(folder: Path) -> None:
    """With a sources list, a state and a cache of its own, apt downloads all that the packages need."""
    state = folder / "apt"
    for name in ("lists/partial", "archives/partial", "no-parts"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    mirror = _debian_mirror()
    (state / "sources.list").write_text(f"deb {mirror} sid main\ndeb {mirror} experimental main\n")
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "no-parts",
        "Etc::PreferencesParts": "no-parts",
        "State": ".",
        "State::Lists": "lists",
        "State::Status": "status",
        "Cache": ".",
        "Cache::Archives": "archives",
    }
    apt = ["apt-get", *(f"--option=Dir::{name}={state / place}" for name, place in places.items())]
    _run([*apt, "update", "--error-on=any"])
    _run([*apt, "install", "--download-only", "-y", "--no-install-recommends", "-t", "experimental", *_DEBIAN_PACKAGES])
    for package in state.glob("archives/*.deb"):
        _run(["dpkg", "--extract", package, folder])
    shutil.rmtree(state)


def _debian_mirror() -> str:
    sources = _run([_program("apt-get"), "indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
    for address in sources.split():
        if address.rstrip("/").endswith("/debian"):
            return address
    raise SetupError("apt's sources name no Debian mirror. Use a Debian machine or container.")


def _program(*names: str) -> str:
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise SetupError(f"The virtual GPU needs {' or '.join(names)} on PATH.")


def _run(command: Sequence[str | Path]) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
