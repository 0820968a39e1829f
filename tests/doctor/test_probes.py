"""The probes, on the CPU and the real torch. Faults reach the children through a sitecustomize."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from hf_rocm_patches.doctor.probes import ProbeResult, run_probes, run_quick_probes
from hf_rocm_patches.doctor.probes.bench import Bench
from hf_rocm_patches.doctor.probes.remedies import with_remedies
from hf_rocm_patches.doctor.probes.results import PER_GPU
from hf_rocm_patches.doctor.verdict import check_count
from tests.support.interpreters import child_environment, run_cli

CURE = "TORCH_BLAS_PREFER_HIPBLASLT"
ON_MATMUL = """
import torch
real = torch.matmul
torch.matmul = lambda left, right: fault(left.dtype, real(left, right))
"""


@pytest.fixture
def inject(tmp_path, monkeypatch):
    """Runs code as each child starts. Returns the file that lists the children's process ids."""

    def inject(code, then=""):
        prelude = f"import json, os, signal, time\nprint(os.getpid(), file=open({str(tmp_path / 'pids')!r}, 'a'))\n"
        body = textwrap.indent(prelude + textwrap.dedent(code) + then, "    ")
        (tmp_path / "sitecustomize.py").write_text(f"import sys\nif 'probes.child' in str(sys.orig_argv):\n{body}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        return tmp_path / "pids"

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return inject


def survivors(pids):
    processes = [psutil.Process(pid) for pid in map(int, pids.read_text().split()) if psutil.pid_exists(pid)]
    return [it for it in processes if it.status() != psutil.STATUS_ZOMBIE]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_healthy_machine_passes_in_one_child_and_is_left_as_it_was(inject, tmp_path, compiled):
    pids, home, report = inject(""), tmp_path / "home", tmp_path / "report.md"
    home.mkdir()
    options = {"HOME": home, "TMPDIR": home, "TORCHDYNAMO_DISABLE": int(not compiled), "CUDA_VISIBLE_DEVICES": ""}
    arguments = ("--probe", "--json", "--report", report, "--time-limit", 200)
    result = run_cli("doctor", *arguments, path=[tmp_path], cwd=home, check=False, **options)
    probes = json.loads(result.stdout)["probes"]
    skipped = {"start", "attention-efficient", "attention-cudnn", "all-reduce", *([] if compiled else ["compile"])}
    assert {it["id"]: it["result"] for it in probes} == {
        name: "skip" if name in skipped else "pass" for name in ("start", *PER_GPU, "all-reduce")
    }
    assert list(probes[0]) == ["id", "gpu", "result", "detail", "remedy"]
    assert "training: pass" in result.stderr
    assert "training: pass" in report.read_text()
    assert (len(pids.read_text().split()), survivors(pids), list(home.iterdir())) == (1, [], [])


def test_each_fault_is_pinned_on_its_own_probe(inject):
    code = """
    def fault(dtype, product):
        if dtype == torch.float16:
            print("Memory access fault by GPU node-1", flush=True)
            os.kill(os.getpid(), signal.SIGSEGV)
        return product * {torch.float32: float("nan"), torch.bfloat16: 1.2}.get(dtype, 1)

    import torch
    convolve = torch.nn.functional.conv2d
    def bad_gradient(images, *others, **options):
        if images.dtype == torch.float16:
            images.register_hook(lambda gradient: gradient * 2)
        return convolve(images, *others, **options)
    torch.nn.functional.conv2d = bad_gradient
    torch.nn.functional.conv3d = lambda *_, **__: torch._assert(False, "miopenStatusInternalError")
    """
    pids = inject(code, ON_MATMUL)
    ids = ["matmul-fp32", "matmul-fp16", "matmul-bf16", "matmul-fp64", "convolution-2d", "convolution-3d"]
    with Bench(60) as bench:
        results = list(bench.run([0], ids))
    assert [it.result for it in results] == ["wrong", "crash", "wrong", "pass", "wrong", "error"]
    assert results[0].detail == "the float32 output holds NaN or infinity"
    assert results[1].detail == "killed by SIGSEGV: Memory access fault by GPU node-1"
    assert results[4].detail.startswith("a float16 gradient differs")
    assert len(pids.read_text().split()) == 2


def test_a_hang_ends_with_the_processes_that_it_started(inject, tmp_path):
    code = f"""
    import subprocess
    def fault(dtype, product):
        print(subprocess.Popen(["sleep", "600"]).pid, file=open({str(tmp_path / "pids")!r}, "a"))
        time.sleep(600)
    """
    pids = inject(code, ON_MATMUL)
    with Bench(10) as bench:
        [result] = bench.run([0], ["matmul-fp32"])
    assert (result.result, len(pids.read_text().split())) == ("timeout", 2)
    wait_until(lambda: not survivors(pids))


def test_a_variable_that_cures_is_found_and_announced_after_the_failure(inject):
    code = f"""
    def fault(dtype, product):
        return product if os.environ.get("{CURE}") == "0" or dtype != torch.bfloat16 else product * float("nan")
    """
    inject(code, ON_MATMUL)
    announced = []
    results = run_probes(announced.append, probes=["matmul-bf16", "matmul-fp32"])
    assert [(it.id, it.result) for it in results[1:3]] == [("matmul-bf16", "wrong"), ("matmul-fp32", "pass")]
    assert results[1].remedy.startswith("export ") and f" {CURE}=0" in results[1].remedy
    assert [bool(it.remedy) for it in announced if it.id == "matmul-bf16"] == [False, True]
    assert CURE not in os.environ


def test_a_torch_that_dies_as_it_starts(inject):
    inject("os.abort()")
    start, *others = run_probes(lambda _: None)
    assert (start.id, start.result, start.detail, start.remedy) == ("start", "crash", "killed by SIGABRT", None)
    assert {it.result for it in others} == {"skip"}


@pytest.mark.parametrize(
    ("fault", "result"),
    [("real(total)", "pass"), ("None", "wrong"), ("os.abort() if job['rank'] else time.sleep(600)", "crash")],
)
def test_an_all_reduce_between_two_children(inject, fault, result):
    code = f"""
    import torch
    job, real = json.loads(sys.argv[2]), torch.distributed.all_reduce
    torch.distributed.all_reduce = lambda total: {fault}
    """
    pids = inject(code)
    with Bench(60) as bench:
        assert [it.result for it in bench.run([0, 1], ["all-reduce"])] == [result]
    assert survivors(pids) == []


def test_each_gpu_is_probed_and_those_that_work_reduce_together(inject):
    code = """
    import types, torch
    job = json.loads(sys.argv[2])
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 3
    torch.cuda.get_device_properties = lambda index: types.SimpleNamespace(name=f"card {index}")
    torch.cuda.set_device = lambda index: index == 1 and os.abort()
    torch.distributed.is_nccl_available = lambda: False
    """
    inject(code)
    results = run_probes(lambda _: None, probes=[])
    assert [(it.gpu, it.result, it.detail) for it in results] == [
        (0, "pass", "card 0"),
        (1, "crash", "killed by SIGABRT"),
        (2, "pass", "card 2"),
        (None, "skip", "this torch has no collectives"),
    ]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGQUIT, 131), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_child_outlives_the_command(inject, tmp_path, number, status):
    code = """
    class Hang:
        def find_spec(name, *_):
            if name == "torch":
                open(os.environ["HANGING"], "w").close()
                time.sleep(600)
    sys.meta_path.insert(0, Hang)
    """
    pids, scratch = inject(code), tmp_path / "scratch"
    scratch.mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "hf_rocm_patches", "doctor", "--probe", "--report", tmp_path / "report.md"],
        env=child_environment(path=[tmp_path], HANGING=tmp_path / "hanging", TMPDIR=scratch, HF_ROCM_PATCHES=0),
        preexec_fn=lambda: [signal.signal(it, signal.SIG_DFL) for it in (2, 3)],  # A background job ignores these.
    )
    wait_until((tmp_path / "hanging").exists)
    process.send_signal(number)
    assert process.wait(60) == status
    wait_until(lambda: not survivors(pids))
    assert number == signal.SIGKILL or list(scratch.iterdir()) == []
    assert (tmp_path / "report.md").exists() == (number == signal.SIGINT)


def test_quick_probes_try_all_gpus_at_once_with_one_import(inject, tmp_path):
    code = f"""
    import types, torch
    from hf_rocm_patches.doctor.probes import workloads
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 3
    torch.cuda.get_device_properties = lambda index: types.SimpleNamespace(name="card")
    torch.cuda.set_device = lambda index: index == 1 and os.abort()

    def meet_and_run_on_the_cpu(name, job, run=workloads.run_workload):
        open(f"{tmp_path}/began-{{job['gpu']}}", "w").close()
        while not all(os.path.exists(f"{tmp_path}/began-{{gpu}}") for gpu in (0, 2)):
            time.sleep(0.01)
        run(name, {{**job, "device": "cpu"}})
    workloads.run_workload = meet_and_run_on_the_cpu
    """
    pids = inject(code)
    results = run_quick_probes(lambda _: None)
    assert [it.result for it in results] == [*["pass"] * 3, "crash", "skip", "skip", *["pass"] * 4]
    assert [it.gpu for it in results] == [0, 0, 0, 1, 1, 1, 2, 2, 2, None]
    assert (len(pids.read_text().split()), survivors(pids)) == (1, [])
    assert [finding.id for finding in check_count(4, results)] == ["gpu-count"] and not check_count(3, results)


class ScriptedBench:
    """Stands for the GPUs, to show which variables would be tried on them."""

    def __init__(self, architectures, passes=lambda variables: False):
        self.architectures, self.tried, self._passes = architectures, {}, passes

    def run(self, gpus, ids, variables=None):
        for name in ids:
            self.tried |= variables or {}
            yield ProbeResult(name, gpus[0], "pass" if self._passes(variables or {}) else "crash", "")


@pytest.mark.parametrize(
    ("gpus", "kernels", "override"),
    [
        (["gfx1031"], ["gfx1030"], "10.3.0"),
        (["gfx1151"], ["gfx1100"], "11.0.0"),
        (["gfx1151"], ["gfx1100", "gfx1151"], None),
        (["gfx1103"], ["gfx1100"], None),
        (["gfx1031", "gfx1100"], ["gfx1030", "gfx1100"], None),
    ],
)
def test_an_override_is_tried_only_where_it_is_safe(sysroot, wheels, monkeypatch, gpus, kernels, override):
    sysroot.make(*gpus)
    wheels.torch(kernels=kernels)
    failure, on_capture, on_node = ProbeResult("matmul-fp32", 0, "crash", ""), ScriptedBench(gpus), ScriptedBench(gpus)
    assert list(with_remedies(on_capture, [0], [failure])) == []
    monkeypatch.setattr("hf_rocm_patches.doctor.probes.remedies.is_capture", lambda: False)
    assert list(with_remedies(on_node, [0], [failure])) == []
    assert [bench.tried.get("HSA_OVERRIDE_GFX_VERSION") for bench in (on_capture, on_node)] == [None, override]


def test_a_failure_that_comes_and_goes_credits_no_variable(sysroot):
    [result] = with_remedies(ScriptedBench([None], lambda _: True), [0], [ProbeResult("matmul-fp32", 0, "crash", "x")])
    assert (result.result, result.detail, result.remedy) == ("crash", "x; it passed when run again, unchanged", None)


def test_attention_that_torch_withholds_gets_its_switch(sysroot, wheels):
    switch = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
    wheels.torch()
    bench = ScriptedBench(["gfx1200"], lambda variables: switch in variables)
    [result] = with_remedies(bench, [0], [ProbeResult("attention-flash", 0, "skip", "")])
    assert (result.result, result.remedy, list(bench.tried)) == ("skip", f"export {switch}=1", [switch])
