"""Advice that holds only for some releases and GPUs, on each side of the line."""

import os
import sys

import pytest

from hf_rocm_patches.hardware.capture import write_capture
from hf_rocm_patches.problems import Setup
from hf_rocm_patches.problems.catalogue import PROBLEMS
from hf_rocm_patches.problems.common.installing import install_torch
from tests.support.failure_samples import GENERIC, IN_CAPTURE, OWN
from tests.support.installations import found
from tests.support.logs import NMS, ROCM, WINDOWS, causes, matches, traceback
from tests.support.machines import write_files

pytestmark = pytest.mark.usefixtures("sysroot")

FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f00. Reason: Page not present"
NO_KERNEL = "RuntimeError: No available kernel. Aborting execution."
WSL = "Linux 6.6.87.2-microsoft-standard-WSL2"


def torch(version):
    return f"PyTorch version: {version}" if version else ""


def remedy(problem, *log):
    [match] = [match for match in matches(log) if match.subject.id == problem]
    return match.remedy


def installing(gpu):
    return install_torch(Setup(architectures=frozenset([gpu])))


@pytest.mark.parametrize(
    ("version", "sets_variable", "names_call"),
    [
        ("2.6.0+rocm6.2.4", True, False),
        ("2.7.0+rocm6.3", False, True),
        ("2.11.0+rocm7.2", False, True),
        ("2.9.1+rocm7.2.0.git7e1940d4", True, True),
        ("2.12.0+rocm7.2", True, False),
        (None, True, True),
    ],
)
def test_hipblaslt_is_switched_off_in_the_way_that_this_torch_heeds(version, sets_variable, names_call):
    advice = remedy("hipblaslt-fails", torch(version), OWN["hipblaslt-fails"])
    assert ("TORCH_BLAS_PREFER_HIPBLASLT" in advice.variables) == sets_variable
    assert ('preferred_blas_library("cublas")' in advice.note) == names_call
    assert advice.variables["ROCBLAS_USE_HIPBLASLT"] == "0"


@pytest.mark.parametrize(
    "fault", [FAULT, "Memory Fault Error [host: n1, GPU index: 0, faulting addr: 0x7f00, kernel: k]"]
)
@pytest.mark.parametrize(
    ("gpu", "order"),
    [
        ("gfx1201", ["hipblaslt-fails", "gpu-memory-fault", "radeon-kernel-or-firmware"]),
        ("gfx1100", ["gpu-memory-fault", "radeon-kernel-or-firmware"]),
        ("gfx1151", ["gpu-memory-fault", "strix-halo-kernel-or-firmware"]),
        ("gfx942", ["gpu-memory-fault"]),
    ],
)
def test_a_memory_fault_names_hipblaslt_on_rdna4_and_the_kernel_last(fault, gpu, order):
    assert causes([ROCM, gpu, "{'loss': 1.2}", fault]) == order


@pytest.mark.parametrize(("version", "variables"), [("2.6.0+rocm6.4", {"USE_LIBUV": "0"}), ("2.7.0+rocm7.0", {})])
def test_without_libuv_the_ranks_start_without_torchrun(version, variables):
    advice = remedy("windows-has-no-libuv", WINDOWS, torch(version), GENERIC["windows-has-no-libuv"])
    assert advice.variables == variables and "not with torchrun" in advice.note


@pytest.mark.parametrize(
    ("log", "is_concerned"),
    [
        (["gfx1100", torch("2.9.1+rocm6.4")], True),
        (["gfx1100", torch("2.10.0+rocm7.0")], False),
        (["gfx1201", torch("2.7.1+rocm6.3")], True),
        (["gfx1201", torch("2.9.1+rocm6.4")], False),
        (["gfx1151", torch("2.11.0+rocm7.2")], True),
        (["gfx1151", torch("2.13.0+rocm7.2")], False),
        (["gfx1200", torch("2.11.0+rocm7.13.0")], True),
        (["gfx1200", "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1"], False),
        (["gfx1201"], False),
        (["gfx1030"], False),
        ([ROCM], False),
        (["gfx1201", "Flash Efficient attention on Current AMD GPU is still experimental."], True),
    ],
)
def test_the_switch_for_attention_is_advised_only_where_torch_reads_it(log, is_concerned):
    named = causes([*log, NO_KERNEL])
    assert named[0] == "attention-experimental" if is_concerned else "attention-experimental" not in named


def test_the_installed_aotriton_outranks_torchs_version(sysroot, wheels):
    sysroot.make("gfx1100")
    header = "#define AOTRITON_VERSION_MINOR 11\n#define AOTRITON_VERSION_PATCH 1\n"
    wheels.torch("2.9.1+rocm6.4").write({"torch/include/aotriton/config.h": header})
    assert causes(NO_KERNEL) == ["attention-backend-forced", "attention-heads-too-wide"]


@pytest.mark.parametrize(("gpu", "helps"), [("gfx1103", True), ("gfx1030", False)])
def test_a_newer_torch_is_advised_for_attention_only_where_one_has_the_kernels(gpu, helps):
    assert bool(remedy("attention-not-built", gpu, NO_KERNEL).command) == helps


@pytest.mark.parametrize(
    ("release", "message", "command"),
    [
        ("5.20.0", GENERIC["flash-attn-missing"], 'python -m pip install kernels "transformers[kernels]==5.20.0"'),
        ("5.19.0", GENERIC["flash-attn-missing"], ""),
        ("5.20.0", "ModuleNotFoundError: No module named 'flash_attn'", ""),
    ],
)
def test_kernels_stands_in_for_flash_attn_from_transformers_5_20(release, message, command):
    assert remedy("flash-attn-missing", ROCM, f"transformers=={release}", message).command == command


@pytest.mark.parametrize("is_here", [False, True])
def test_tritons_linker_is_found_in_the_core_wheel(is_here, wheels, paste, monkeypatch):
    wheels.torch().write({"_rocm_sdk_core/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(wheels.folder))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    paste(PROBLEMS["triton-linker-missing"].remedy_for(Setup.here() if is_here else Setup()).for_shell())
    assert os.environ["TRITON_HIP_LLD_PATH"] == str(wheels.folder / "_rocm_sdk_core/lib/llvm/bin/ld.lld")


@pytest.mark.parametrize(
    ("driver", "is_old"), [("6.3.6", True), ("6.12.12", True), ("6.14.14", False), ("7.1.3", False)]
)
def test_the_install_line_says_where_the_driver_is_too_old(driver, is_old, sysroot, wheels, tmp_path):
    sysroot.make("gfx90a")
    write_files(sysroot.root, {"sys/module/amdgpu/version": f"{driver}\n"})
    wheels.torch("2.9.1", hip=None)
    [finding] = found("torch-build")
    assert (f"30.10 or later, and this host's, {driver}, is" in finding.remedy) == ("30.10" in finding.remedy) == is_old
    write_capture(tmp_path / "capture")
    assert (tmp_path / "capture/sys/module/amdgpu/version").read_text() == f"{driver}\n"


def test_a_log_tells_of_an_old_driver_too():
    log = ["gfx90a", "ROCk module version 6.10.5 is loaded", OWN["no-grouped-gemm"]]
    assert "this host's is from ROCm 6" in remedy("no-grouped-gemm", *log).note
    assert "30.10" in installing("gfx90a").note


def test_the_install_line_follows_amds_list_of_gpus():
    assert "torch[device-gfx1250]" in installing("gfx1250").command
    assert [installing(gpu).note for gpu in ("gfx1010", "gfx1031", "gfx1036")] == ["", "", ""]
    assert "does not vouch" in installing("gfx906").note
    assert not installing("gfx90c").command and "only in its nightlies" in installing("gfx90c").note


@pytest.mark.parametrize(("version", "words"), [("2.14.0+rocm10.1.0", "already"), ("2.15.0+rocm10.2.0", "is older")])
def test_the_install_line_says_where_it_brings_nothing_newer(version, words):
    assert words in remedy("no-kernels", torch(version), "gfx1103", "HIP error: invalid device function").note


def test_no_torch_is_advised_for_a_gpu_that_rccl_is_not_built_for():
    failure = "NCCL WARN HIP failure 'invalid device function'"
    assert remedy("no-kernels", "gfx1150", failure)[1:] == ({}, (), (), "")
    assert "pip install" in remedy("no-kernels", "gfx1151", torch("2.9.1+rocm7.2"), failure).command


def test_a_misused_capture_is_told_from_a_slot_without_atomics():
    error = "RuntimeError: HIP error: the operation cannot be performed in the present state"
    assert causes(["gfx1100", traceback("torch.cuda.graphs:capture_begin", error)]) == ["graph-capture-fails"]
    assert causes(["gfx1100", traceback("torch.distributed.distributed_c10d:all_reduce", error)]) == ["no-pcie-atomics"]


def test_disable_mmap_names_the_release_that_has_it():
    assert "transformers 5.6 " in PROBLEMS["windows-cannot-map-checkpoint"].remedy_for(Setup()).note


@pytest.mark.parametrize(("rocm", "bridge", "variable"), [("7.2", True, True), ("7.13", True, False), ("7.14", 0, 0)])
def test_wsl_gets_only_what_its_rocm_lacks(rocm, bridge, variable):
    advice = remedy("wsl-runtime-missing", WSL, torch(f"2.11.0+rocm{rocm}"), "No HIP GPUs are available")
    assert ("Install librocdxg" in advice.note, bool(advice.variables)) == (bridge, variable)
    assert "librocdxg" not in install_torch(Setup(systems=frozenset(["wsl"]))).note


def test_amd_smi_without_a_driver_is_answered_by_the_system():
    line = "ERROR:root:Drivers not loaded (amdgpu, amd_hsmp, ionic, bnxt_en drivers not found in modules)"
    assert causes([WSL, line]) == ["wsl-has-no-amdsmi"]
    assert causes(line) == ["no-gpu-driver", "wsl-has-no-amdsmi"]
    assert "back end for WSL" in remedy("wsl-has-no-amdsmi", WSL, line).note


@pytest.mark.parametrize("status", ["", "RuntimeError: miopenStatusUnknownError"])
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("Error creating file </tmp/miopen-lockfiles/a.ufdb.txt.lock> for locking.", "temporary-folder-unusable"),
        ("filesystem error: Permission denied [/tmp/miopen-lockfiles]", "temporary-folder-unusable"),
        ("filesystem error: No space left on device [/tmp/miopen-lockfiles]", "temporary-folder-unusable"),
        ("Error creating file </home/u/.config/miopen/miopen-lockfiles/a.lock> for locking.", "miopen-cache-unusable"),
    ],
)
def test_a_lock_that_miopen_cannot_make_gets_only_the_remedy_that_moves_it(error, cause, status):
    assert causes([f"MIOpen Error: n1:/src/lock_file.cpp:80: {error}", status]) == [cause]


@pytest.mark.parametrize(
    ("rocm", "lacks_fix"), [("7.1", 1), ("7.2.0", 1), ("7.2.4", 0), ("7.9", 1), ("7.10", 1), ("7.11", 1), ("7.12", 0)]
)
def test_the_watchdog_is_blamed_on_every_rocm_without_the_fix(rocm, lacks_fix):
    log = [torch(f"2.9.1+rocm{rocm}"), f"Process group watchdog thread terminated with exception: {IN_CAPTURE}"]
    assert causes(log) == ["watchdog-breaks-capture" if lacks_fix else "graph-capture-fails"]


def test_a_label_of_three_numbers_can_be_pytorchs_own():
    command = remedy("torchvision-from-another-build", torch("2.6.0+rocm6.2.4"), NMS).command
    assert command.endswith('https://download.pytorch.org/whl/rocm6.2.4 "torchvision==0.21.0"')


@pytest.mark.parametrize(
    ("rocm", "value", "is_legacy"), [("7.2", None, True), ("7.2", 0, False), ("7.12", None, False), ("7.12", 1, True)]
)
def test_the_ipc_mode_is_blamed_only_where_it_is_the_legacy_one(rocm, value, is_legacy):
    variable = "" if value is None else f"HSA_ENABLE_IPC_MODE_LEGACY={value}"
    named = causes([torch(f"2.9.1+rocm{rocm}"), variable, "NCCL WARN hipIpcGetMemHandle failed : invalid argument"])
    assert named == ["ipc-mode"] * is_legacy + ["peer-access-fails"]


@pytest.mark.parametrize("problem", ["strix-halo-kernel-or-firmware", "strix-halo-old-rocm"])
def test_strix_halo_may_keep_ubuntus_hwe_kernel(problem):
    assert "HWE kernel from 6.17.0-19" in remedy(problem, "gfx1151", FAULT).note


@pytest.mark.parametrize(("release", "helps"), [("0.49.1", True), ("0.50.0", False)])
def test_bitsandbytes_is_upgraded_only_from_before_the_fix(release, helps, wheels):
    wheels.torch().add("bitsandbytes", release)
    setup = Setup.here()
    assert bool(PROBLEMS["bitsandbytes-int8-fails"].usual_remedy(setup).command) == helps
    assert PROBLEMS["bitsandbytes-block-size"].applies(setup) == helps
