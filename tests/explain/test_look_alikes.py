"""Whole logs in which something resembles a known failure, or stands in its way."""

import pytest

from tests.support.logs import NMS, ROCM, SEGFAULT, causes, matches, traceback

pytestmark = pytest.mark.usefixtures("sysroot")

TIMEOUT = "[rank0]:[E ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)"
SLINGSHOT = "MI250X on nid005012"
NO_ATTRIBUTE = "AttributeError: module 'triton.language' has no attribute 'load2'"


@pytest.mark.parametrize("name", ["get_ranks", "group_size", "barrier_all", "Store2"])
def test_a_quoted_name_is_not_the_start_of_a_longer_one(name):
    message = "AttributeError: module 'torch.distributed' has no attribute '{}'"
    assert causes([ROCM, traceback(message.format("get_rank"))])
    assert causes([ROCM, traceback(message.format(name))]) == []


@pytest.mark.parametrize("inside", [[], ["triton.runtime.jit:visit_Attribute"]])
def test_a_name_that_triton_lacks_is_its_fault_only_where_a_library_asks_for_it(inside):
    assert causes([ROCM, traceback(*inside, NO_ATTRIBUTE)]) == []
    assert causes([ROCM, traceback("unsloth.kernels:run", *inside, NO_ATTRIBUTE)]) == ["triton-from-another-build"]


def test_triton_s_amd_back_end_is_a_sign_only_where_it_compiles():
    line = "ImportError: cannot import name 'amd' from 'triton._C.libtriton'"
    assert causes(traceback("triton.backends.amd.compiler", line)) == []
    assert causes(traceback("triton.backends.amd.compiler:make_llir", line))


@pytest.mark.parametrize(
    "death",
    [
        traceback("transformers.trainer:train", "KeyError: 'labels'"),
        traceback("AssertionError"),
        "[rank3]: torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB",
    ],
)
def test_what_follows_from_an_exception_that_we_do_not_know_gets_no_cause(death):
    assert causes([SLINGSHOT, death, TIMEOUT]) == causes([SLINGSHOT, TIMEOUT], death) == []
    assert causes(["gfx1031", death, SEGFAULT]) == []
    # After the timeout, it may be the waiting rank's own, unless it says that it is another's.
    assert ("slingshot-deadlock" in causes([SLINGSHOT, TIMEOUT, death])) == ("[rank3]" not in death)


@pytest.mark.parametrize(
    "other",
    [
        'Traceback (most recent call last):\n  File "/app/nodes.py", line 9, in load\n    go()\nKeyError: 1',
        "WARNING retrying after ValueError: bad sample",
        "[rank1]: torch.distributed.DistBackendError: communicator was aborted",
        traceback("torch.distributed.run:main", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
    ],
)
def test_an_exception_that_was_survived_or_that_follows_from_a_hang_leaves_the_hang_its_cause(other):
    assert "slingshot-deadlock" in causes([SLINGSHOT, TIMEOUT], other)


def test_a_host_s_name_alone_does_not_put_slingshot_first():
    assert causes([SLINGSHOT, TIMEOUT]) == ["collective-timed-out", "slingshot-deadlock"]
    assert causes([SLINGSHOT, "NCCL INFO Bootstrap: Using hsn0", TIMEOUT]) == ["slingshot-deadlock"]


@pytest.mark.parametrize(
    "lines",
    [
        "{'loss': 1.92, 'epoch': 0.4}",
        'Current thread 0x7f (most recent call first):\n  File "/v/site-packages/pyarrow/core.py", line 1 in read',
    ],
)
def test_a_segfault_after_training_or_in_reading_data_is_no_lack_of_kernels(lines):
    assert causes(["Radeon RX 6700 XT", ROCM, SEGFAULT]) == ["no-kernels"]
    assert causes(["Radeon RX 6700 XT", ROCM, lines, SEGFAULT]) == []


def test_onnxruntime_s_fallback_is_a_warning_and_hides_no_error():
    fallback = (
        "[E:onnxruntime] Failed to load library libonnxruntime_providers_cuda.so with error: "
        "libcublasLt.so.12: cannot open shared object file"
    )
    *errors, last = causes([ROCM, fallback, "terminate called: hipErrorIllegalAddress"])
    assert "gpu-memory-fault" in errors and last == "package-built-for-cuda"


@pytest.mark.parametrize(
    ("lines", "shell"),
    [
        ([traceback("torch.nn:forward", ""), r"sample: copy vcruntime140.dll to D:\\models"], "export "),
        (["Use WSL for several GPUs", r'  File "C:\venv\Lib\site-packages\torch\nn.py", line 1, in forward'], "$env:"),
    ],
)
def test_python_s_paths_tell_the_system_before_stray_words(lines, shell):
    assert (
        (match := matches([*lines, "RuntimeError: miopenStatusInternalError"])[0])
        .remedy.for_shell(match.setup.system)
        .startswith(shell)
    )


@pytest.mark.parametrize(
    ("torch", "line", "ending"),
    [
        ("2.9.1+rocm6.4", NMS, '/whl/rocm6.4 "torchvision==0.24.1"'),
        ("2.8.0+rocm6.4", "RuntimeError: Could not load libtorchcodec.", '/whl/cpu "torchcodec==0.7.*"'),
    ],
)
def test_a_companion_is_replaced_alone_where_torch_s_release_is_known(torch, line, ending, sysroot, wheels):
    assert matches([f"PyTorch version: {torch}", line])[0].remedy.command.endswith(ending)
    sysroot.make("gfx942")
    wheels.torch(torch)
    assert matches(line)[0].remedy.command.endswith(ending)


@pytest.mark.parametrize("torch", ["2.9.1+cu128", "2.10.0.dev20250929+rocm7.0", "2.9.1+rocm7.2.0.git1234"])
def test_torch_is_replaced_too_where_its_companion_s_build_is_not_known(torch):
    assert '"torch[device-gfx942]' in matches(["gfx942", f"PyTorch version: {torch}", NMS])[0].remedy.command
