"""The command line. Each command is a module with `add_arguments` and `main`, and its docstring is its help."""

import argparse
from collections.abc import Sequence

from hf_rocm_patches import __version__
from hf_rocm_patches.cli import status, verify
from hf_rocm_patches.engine.ids import UnknownPatchError

COMMANDS = {"status": status, "verify": verify}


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
    try:
        return COMMANDS[options.name].main(options)
    except UnknownPatchError as error:
        commands.choices[options.name].error(str(error))
