"""Tests on AMD's real libraries, which only scripts/test-rocm runs. Each fixture makes rigs, from `Rig`'s arguments."""

import contextlib

import pytest

from tools.vgpu.rig import Rig


def rigs_on(stack):
    with contextlib.ExitStack() as rigs:
        yield lambda *gpus, **options: rigs.enter_context(Rig(stack, gpus, **options))


@pytest.fixture(params=["conda-forge", pytest.param("debian", marks=pytest.mark.debian)])
def rig_with(request):
    """For what needs only HIP. It runs on each stack."""
    yield from rigs_on(request.param)


@pytest.fixture
def debian_rig_with():
    yield from rigs_on("debian")


def pytest_itemcollected(item):
    if "debian_rig_with" in item.fixturenames:
        item.add_marker(pytest.mark.debian)
