"""A remedy as data, and the one place that words it for a shell or a notebook."""

import shlex
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from hf_rocm_patches.hardware.system import System, current_system
from hf_rocm_patches.problems.common.setup import Setup

_PIP = "python -m pip "
_NEW_FOLDER_IN_POWERSHELL = "(New-Item -ItemType Directory (Join-Path $env:TEMP (New-Guid))).FullName"


class Paste(NamedTuple):
    text: str
    """Whole lines with no comment in them. Empty where the remedy is only words."""
    where: str = "Run"
    """The words that lead up to them."""

    @property
    def introduced(self) -> str:
        """For the end of a warning."""
        return self.text and f"{self.where}:\n{self.text}"


class Remedy(NamedTuple):
    note: str = ""
    """Words, which may call the rest "this"."""
    variables: Mapping[str, str] = MappingProxyType({})
    unset: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    """Variables that each get a new folder, whose name nobody can guess and which only this user can enter."""
    command: str = ""
    """For sh, or for PowerShell where the set-up is Windows. It comes after the changes to the variables."""

    def for_shell(self, system: System | None = None) -> str:
        """One line for sh, bash and zsh, or on Windows for PowerShell. Empty where there are only words."""
        if (system or current_system()) == "windows":
            steps = [f"Remove-Item Env:{name}" for name in self.unset]
            steps += ["$env:{}='{}'".format(name, value.replace("'", "''")) for name, value in self.variables.items()]
            steps += [f"$env:{name}={_NEW_FOLDER_IN_POWERSHELL}" for name in self.folders]
        else:
            values = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
            values += [f'{name}="$(mktemp -d)"' for name in self.folders]
            steps = [" ".join([verb, *words]) for verb, words in (("unset", self.unset), ("export", values)) if words]
        return "; ".join(filter(None, [*steps, self.command]))

    def to_paste(self, setup: Setup) -> Paste:
        if not (line := self.for_shell(setup.system)) or not setup.in_notebook:
            return Paste(line)
        # A cell's `!` starts a shell that ends with the line, so only variables and pip have a form for a cell.
        commands = self.command.split("; ") if self.command else []
        if not all(command.startswith(_PIP) for command in commands):
            return Paste(line, "Run in a terminal, and restart Jupyter there if it changes a variable or a limit")
        steps = [f"os.environ.pop({name!r}, None)" for name in self.unset]
        steps += [f"os.environ[{name!r}] = {value!r}" for name, value in self.variables.items()]
        steps += [f"os.environ[{name!r}] = tempfile.mkdtemp()" for name in self.folders]
        python = ["; ".join(["import os, tempfile" if self.folders else "import os", *steps])] if steps else []
        lines = [*python, *(f"%pip {command.removeprefix(_PIP)}" for command in commands)]
        return Paste("\n".join(lines), "Restart the kernel, and run before any import")

    def in_one_line(self, system: System | None = None) -> str:
        """The key `remedy` of the JSON. People get the command alone, since zsh's prompt has no comments."""
        return "  # ".join(filter(None, [self.for_shell(system), self.note]))
