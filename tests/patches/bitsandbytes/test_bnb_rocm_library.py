import os

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.bitsandbytes._reproduction import import_on_fake_gpu
from hf_rocm_patches.patches.bitsandbytes.bnb_rocm_library.reproducer import ship_only
from hf_rocm_patches.testing import TORCH, fake_gpu, fake_rocm_build
from tests.support.gpu_identities import listen
from tests.support.interpreters import interpreter

ID = "bnb-rocm-library"


def old():
    return interpreter("bitsandbytes==0.49.2", preload=TORCH)


def load(hip, shipped=None, **variables):
    os.environ.update(variables)
    if shipped is not None:
        ship_only(shipped)
    fake_rocm_build(hip=hip)
    fake_gpu("gfx942")
    said = listen(ID)
    return import_on_fake_gpu(), said()


@pytest.mark.parametrize(
    ("hip", "shipped", "expected"),
    [
        ("7.13.26154", None, "72"),
        ("7.3.0", None, "72"),
        ("7.13.26154", ["64", "79", "710", "714"], "710"),
        ("7.13.26154", ["72", "713", "714"], "713"),
    ],
)
def test_a_missing_library_gives_way_to_the_nearest(hip, shipped, expected):
    assert old().call(load, hip, shipped) == (f"libbitsandbytes_rocm{expected}.so", ["WARNING"])


@pytest.mark.parametrize(
    ("hip", "shipped", "variables", "expected"),
    [
        ("7.1.25424", None, {}, "libbitsandbytes_rocm71.so"),
        ("7.13.26154", ["72", "83"], {}, "libbitsandbytes_rocm83.so"),  # The link that reports advise.
        ("7.13.26154", None, {"BNB_ROCM_VERSION": "71"}, None),
        ("8.0.0", None, {}, None),
        ("6.1.40091-a8dbc0c19", None, {}, None),  # It would crash on the compressed kernels of the library for 6.2.
        ("7.0.51831", ["71", "72"], {}, None),
        ("7.13.26154", [], {}, None),
    ],
)
def test_otherwise_bitsandbytes_decides(hip, shipped, variables, expected):
    assert old().call(load, hip, shipped, **variables) == (expected, [])


def test_the_optimizers_and_the_diagnostics_get_that_library_too():
    def ask():
        load("7.13.26154", BNB_ROCM_VERSION="")
        from bitsandbytes import cextension
        from bitsandbytes.backends.cuda import ops

        ops.str2optimizer32bit["adam"][0]()  # Looked up during the import. Without a library, it raises.
        path = cextension.get_cuda_bnb_library_path(cextension.get_cuda_specs())
        return path.name, {status.id: status.state for status in hf_rocm_patches.status()}[ID]

    assert old().call(ask) == ("libbitsandbytes_rocm72.so", "active")
