import sys

import pytest

from hf_rocm_patches.testing.simulation import write_rocm_torch
from tests.support.interpreters import close_interpreters
from tests.support.toy_site import ToySite

# The releases that these tests are written for need Python 3.11. The reproducers and the contract test still run.
collect_ignore_glob = ["patches/*/*", "patches/test_no_*", "tools/test_[lm]*"] if sys.version_info < (3, 11) else []
collect_ignore = ["rocm"]  # For scripts/test-rocm, which names the folder.


def pytest_sessionfinish():
    close_interpreters()


@pytest.fixture(scope="session")
def rocm_torch(tmp_path_factory):
    """A folder for `path=` in which the installed torch is a ROCm build, for child processes too."""
    return write_rocm_torch(tmp_path_factory.mktemp("rocm"))


@pytest.fixture
def site(tmp_path):
    return ToySite(tmp_path / "site")
