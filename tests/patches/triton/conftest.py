import pytest

from tests.support.triton_jobs import with_triton


@pytest.fixture
def python(rocm_torch):
    return with_triton(rocm_torch)
