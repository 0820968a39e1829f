"""The command line. Each command is a module with `add_arguments` and `main`, and its docstring is its help."""

import argparse
import io
import sys
from collections.abc import Sequence

from hf_rocm_patches import __version__
from hf_rocm_patches.cli import doctor, explain, run, status, verify
from hf_rocm_patches.engine.ids import UnknownPatchError

COMMANDS = {"status": status, "verify": verify, "doctor": doctor, "explain": explain, "run": run}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well and 1 if a problem was found. Wrong usage exits with 2."""
    parser = argparse.ArgumentParser(
        prog="hf-rocm-patches", description="Fixes for Hugging Face libraries on AMD GPUs."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A log's text need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return COMMANDS[options.name].main(options)
    except (UnknownPatchError, argparse.ArgumentError) as error:
        commands.choices[options.name].error(str(error))
