"""A copy of the working tree, for tests that build, install or edit the project."""

import shutil

from tests.support.interpreters import ROOT


def copy_checkout(destination):
    shutil.copytree(ROOT, destination, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "dist"))
    return destination
