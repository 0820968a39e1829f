"""The attention probes find each reported kind of fault, put into the CPU's real fused kernel."""

import os

from hf_rocm_patches.doctor.probes import ProbeResult
from hf_rocm_patches.doctor.probes.bench import Bench
from hf_rocm_patches.doctor.probes.remedies import with_remedies
from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL
from hf_rocm_patches.patches.torch._attention_reproduction import faulty_kernels
from tests.support.interpreters import interpreter


def test_each_reported_kind_is_probed_and_named():
    def in_the_child():
        import itertools

        import torch

        from hf_rocm_patches.doctor.probes.attention import attention
        from hf_rocm_patches.doctor.probes.results import Wrong

        def detail(applies):
            with faulty_kernels(lambda results, tensors: applies(*tensors[:3]) and results[0].mul_(0.8)):
                try:
                    return attention("cpu", "flash")
                except Wrong as error:
                    return str(error).partition(":")[0]

        count = itertools.count()
        faults = {
            None: lambda *_: False,
            "causal, heads of 80": lambda query, *_: query.dtype == torch.float32 and next(count) == 7,
            "heads of 384": lambda query, *_: query.size(-1) == 384,
            "heads of 512": lambda query, *_: query.size(-1) == 512,
            "strided values": lambda query, key, value: key.is_contiguous() and not value.is_contiguous(),
            "grouped heads": lambda query, key, _: query.size(1) != key.size(1),
        }
        assert list(map(detail, faults.values())) == list(faults)

    interpreter().call(in_the_child)


def test_the_attention_patches_do_not_hide_a_fault_from_the_probes(rocm_torch, tmp_path, monkeypatch):
    code = """if "probes.child" in str(__import__("sys").orig_argv):
        from hf_rocm_patches.patches.torch._attention_reproduction import cpu_in_the_place_of, faulty_kernels

        cpu_in_the_place_of("gfx1151")
        kept = faulty_kernels(lambda results, _: results[0].zero_())
        kept.__enter__()
    """
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", f"{rocm_torch}{os.pathsep}{tmp_path}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_ROCM_PATCHES_DISABLE", "miopen-cache")
    with Bench(120) as bench:
        [result] = bench.run([0], ["attention-flash"])
    assert result.result == "wrong" and result.detail.startswith("causal: the float16 output")


def test_the_experimental_kernels_are_not_advised_where_one_back_end_is_wrong_with_them(sysroot, wheels):
    class OneIsWrong:
        architectures = ("gfx1200",)

        def run(self, gpus, ids, variables=None):
            verdicts = {"attention-flash": "pass", "attention-efficient": "wrong"} if variables else {}
            return [ProbeResult(name, 0, verdicts.get(name, "skip"), "a boolean mask") for name in ids]

    wheels.torch()
    refused = [ProbeResult(f"attention-{name}", 0, "skip", "refused") for name in ("flash", "efficient")]
    found = [(it.id, it.detail, it.remedy) for it in with_remedies(OneIsWrong(), [0], refused)]
    assert found == [("attention-efficient", f"refused; with {EXPERIMENTAL}=1: a boolean mask", None)]
