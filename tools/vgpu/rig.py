"""A machine with virtual GPUs, on which Python and its children meet AMD's real libraries."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_rocm_patches.testing.simulation import write_rocm_torch
from hf_rocm_patches.testing.sysfs import write_machine
from tools.vgpu import stacks
from tools.vgpu.machine import complete_machine

_CHECKOUT = Path(__file__).resolve().parents[2]
_INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH")
_PROGRAMS = ("hf-rocm-patches", "accelerate", "torchrun")
_FILE_SYSTEM_MAGIC = {"nfs": 0x6969, "lustre": 0x0BD00BD0, "gpfs": 0x47504653}


class Container(NamedTuple):
    """Private namespaces for a job: the rig's own /tmp and /dev/shm, only the loopback, and no privileges."""

    user: int = 1001
    """Within the job, all that the caller owns is this user's."""
    read_only: Sequence[str | Path] = ()


class Result(NamedTuple):
    status: int
    output: str
    """Standard output and standard error, as a job's log has them."""


class Rig:
    """Use it in a `with` block. A job starts in `folder`, with a ROCm torch and this package active."""

    def __init__(self, stack: str, gpus: Sequence[str] = (), *, files: Mapping[str, str] | None = None) -> None:
        """`gpus` are architectures, such as "gfx1100". Or `files` is a machine's `sys/` and `dev/`, by name."""
        self.stack = stacks.STACKS[stack]()
        # Not in /tmp itself, which a container replaces.
        self.folder = Path(tempfile.mkdtemp(prefix="rig-", dir=stacks.CACHE)).resolve()
        self.root, self.home, self.tmp, self.shm = (self.folder / name for name in ("root", "home", "tmp", "shm"))
        for folder in (self.home, self.tmp, self.shm):
            folder.mkdir()
        self.tmp.chmod(0o1777)
        self.shm.chmod(0o1777)
        if gpus:
            write_machine(self.root, gpus)
        self.write({"proc/mounts": "/dev/root / ext4 rw 0 0\n", **(files or {})})
        complete_machine(self.root)
        self._write_python()
        self._write_torch()
        self.environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(self.folder / "bin"), os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": os.pathsep.join([str(self.folder / "site"), str(_CHECKOUT)]),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
        }

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder)

    def write(self, files: Mapping[str, str | None]) -> None:
        """Changes the machine. None removes a file, and one that holds "EPERM" or "EACCES" refuses to be opened."""
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                (self.root / name).unlink()
            else:
                (self.root / name).write_text(text)

    def unload_driver(self) -> None:
        for name in ("sys", "dev"):
            shutil.rmtree(self.root / name)

    def mount(self, folder: Path, kind: str) -> None:
        """Makes `folder` pass for a mount of "nfs", "lustre" or "gpfs". Its locks remain local ones."""
        with open(self.root / "proc/mounts", "a") as mounts:
            mounts.write(f"server:/export {folder} {kind} rw 0 0\n")
        self.environment |= {"VGPU_MOUNT": str(folder), "VGPU_MOUNT_MAGIC": str(_FILE_SYSTEM_MAGIC[kind])}

    def python(self, code: str, **options: Any) -> Result:
        return self.run(["python", "-c", textwrap.dedent(code)], **options)

    def run(
        self,
        command: Sequence[str],
        *,
        path: Sequence[Path] = (),
        container: Container | None = None,
        timeout: float = 600,
        **variables: str | None,
    ) -> Result:
        """`path` goes first on PYTHONPATH. A variable that is None is unset."""
        chosen = self.environment | ({} if container else {"TMPDIR": str(self.tmp)}) | variables
        environment = {name: value for name, value in chosen.items() if value is not None}
        environment["PYTHONPATH"] = os.pathsep.join([*map(str, path), environment["PYTHONPATH"]])
        with subprocess.Popen(
            self._contained(command, container) if container else command,
            env=environment,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as job:
            try:
                output, _ = job.communicate(timeout=timeout)
            except BaseException:
                os.killpg(job.pid, signal.SIGKILL)
                raise
        return Result(job.returncode, output)

    def _contained(self, command: Sequence[str], container: Container) -> list[str]:
        # What the job runs from may itself lie under /tmp, and must stay in sight.
        needed = [_CHECKOUT, self.folder, Path(sys.prefix).resolve(), Path(sys.executable).resolve()]
        kept = sorted({path.parts[2] for path in needed if path.is_relative_to("/tmp")})
        for name in kept:
            (self.tmp / name).mkdir(exist_ok=True)
        steps = [
            *(["mount", "--rbind", f"/tmp/{name}", str(self.tmp / name)] for name in kept),
            ["mount", "--rbind", str(self.tmp), "/tmp"],
            ["mount", "--bind", str(self.shm), "/dev/shm"],
            *(["mount", "--rbind", "-o", "ro", str(folder), str(folder)] for folder in container.read_only),
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("loopback.py"))],
            ["exec", "unshare", f"--map-user={container.user}", f"--map-group={container.user}", *command],
        ]
        return ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", "\n".join(map(shlex.join, steps))]

    def _write_python(self) -> None:
        """A virtual environment with this one's packages, so that `sys.executable` leads to the GPUs too."""
        python, real = self.folder / "bin/python", Path(sys.executable).resolve()
        python.parent.mkdir()
        (self.folder / "pyvenv.cfg").write_text(f"home = {real.parent}\ninclude-system-site-packages = false\n")
        (self.folder / "lib").symlink_to(Path(sys.prefix, "lib"))
        variables = shlex.join([f"VGPU_ROOT={self.root}", f"VGPU_USR={self.stack.folder}"])
        libraries = shlex.quote(":".join(map(str, self.stack.libraries))) + '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        options = shlex.join(map(str, ["--preload", stacks.driver(), "--argv0", python, real]))
        load = f"{shlex.quote(str(self.stack.loader))} --library-path {libraries} {options}"
        _write_script(python, f"export {variables}\nexec {load}")
        for name in _PROGRAMS:
            script = Path(sys.executable).with_name(name)
            _write_script(python.with_name(name), shlex.join(["exec", str(python), str(script)]))

    def _write_torch(self) -> None:
        torch = write_rocm_torch(self.folder / "site") / "torch"
        with open(torch / "version.py", "a") as version:
            version.write(f"hip = {self.stack.hip!r}\nrocm = {self.stack.rocm!r}\ncuda = None\n")


def _write_script(path: Path, command: str) -> None:
    path.write_text(f'#!/bin/sh\n{command} "$@"\n')
    path.chmod(0o755)
