import os

import pytest

import hf_rocm_patches
from tests.support.triton_jobs import start

ID, VARIABLE = "triton-buffer-ops", "AMDGCN_USE_BUFFER_OPS"


def has_buffer_ops(kernels):
    import torch

    kernels.add_one.device_caches.clear()  # What is on disk stays, as for a new job.
    return "buffer_store" in kernels.add_one[(1,)](torch.zeros(256), SIZE=256).asm["amdgcn"]


def inductors_key():
    from torch._inductor import codecache

    codecache.CacheBase.get_system.cache_clear()
    codecache.triton_key.clear()
    return codecache.CacheBase.get_system()["hash"]


@pytest.mark.parametrize(
    ("gpu", "value", "buffer_ops", "new_key", "said"),
    [
        ("gfx1010", None, False, True, ["INFO"]),
        ("gfx1012", "0", False, True, []),
        ("gfx1010", "1", True, False, []),
        ("gfx1030", None, True, False, []),
    ],
)
def test_rdna1_goes_without_them_and_without_what_stock_has_cached(python, gpu, value, buffer_ops, new_key, said):
    def compare():
        kernels, said = start(gpu, ID)
        hf_rocm_patches.revert(ID)
        assert has_buffer_ops(kernels)
        os.environ.update({VARIABLE: value} if value else {})
        stock_key, variables = inductors_key(), dict(os.environ)
        hf_rocm_patches.apply(ID)
        found = has_buffer_ops(kernels), inductors_key() != stock_key, said()
        assert dict(os.environ) == variables
        return found

    assert python.call(compare) == (buffer_ops, new_key, said)


def test_another_gpu_of_the_same_process_keeps_them(python):
    def check():
        assert not has_buffer_ops(start("gfx1010", ID)[0]) and has_buffer_ops(start("gfx1100", ID)[0])

    python.call(check)


def test_a_compilation_that_outlasts_another_threads_goes_without_them_too(python):
    def check():
        import threading
        from types import SimpleNamespace

        from triton import knobs

        from hf_rocm_patches.patches.triton.triton_buffer_ops import make_ttgir

        arguments, found = (None, None, SimpleNamespace(arch="gfx1010")), []
        has_begun, first_has_ended = threading.Event(), threading.Event()

        def slow_passes(*_):
            has_begun.set()
            first_has_ended.wait()
            found.append(knobs.amd.use_buffer_ops)

        second = threading.Thread(target=make_ttgir, args=(slow_passes, *arguments))
        make_ttgir(lambda *_: (second.start(), has_begun.wait()), *arguments)
        first_has_ended.set()
        second.join()
        return found, knobs.amd.use_buffer_ops

    assert python.call(check) == ([False], True)
