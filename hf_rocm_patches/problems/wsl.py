"""WSL, where ROCm reaches the GPU through Windows' driver."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.hardware.machine import WSL_BRIDGE
from hf_rocm_patches.hardware.packages import find_library, library_folders, strings_in
from hf_rocm_patches.hardware.sysroot import rooted
from hf_rocm_patches.hardware.system import DXG_DEVICE
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Weight,
    documented,
    generic,
    reported,
    rocm,
    setting,
)
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.shared_messages import monitor_finds_no_driver, no_driver, no_gpu

_RUNTIME = "libhsa-runtime64.so"
_DETECTION = "HSA_ENABLE_DXG_DETECTION"
_DETECTS_UNASKED = (7, 13)
_BRIDGE_IN_WHEELS = (7, 14)


def _detect_runtime(setup: Setup) -> Iterator[Finding]:
    """AMD's older runtime for WSL calls libdxcore itself. From ROCm 7.1 on, the ordinary one loads a bridge to it."""
    if setup.system != "wsl":
        return
    if not os.path.exists(rooted(DXG_DEVICE)):
        note = "It also needs the mounts at https://github.com/ROCm/librocdxg"
        remedy = Remedy(note, command="docker run --device=/dev/dxg IMAGE")
        yield Finding("error", "/dev/dxg is missing, which leaves HIP with no GPU under WSL.", remedy)
        return
    bundled = next((path for folder in library_folders() for path in sorted(Path(folder).glob(f"{_RUNTIME}*"))), None)
    own = Path(rooted(f"opt/rocm/lib/{_RUNTIME}"))
    if not (runtime := bundled or own).exists():
        return
    if strings_in(runtime, b"librocdxg"):
        yield from _check_bridge()
    elif not _calls_windows(runtime):
        message = f"torch loads {runtime}, which was not built for WSL and finds no GPU here."
        if bundled and _calls_windows(own):
            remedy = Remedy(command=f"cp --remove-destination /opt/rocm/lib/{_RUNTIME} {shlex.quote(str(bundled))}")
        else:
            remedy = install_torch(setup)
        yield Finding("error", message, remedy)


def _calls_windows(runtime: Path) -> bool:
    return bool(strings_in(runtime, b"libdxcore"))


def _check_bridge() -> Iterator[Finding]:
    if find_library(f"{WSL_BRIDGE}*") is None:
        message = f"{WSL_BRIDGE} is not installed, without which ROCm finds no GPU under WSL."
        note = "Install it from https://github.com/ROCm/librocdxg/releases. AMD's wheels bring it from ROCm 7.14 on."
        yield Finding("error", message, Remedy(note))
    build, value = torch_build(), os.environ.get(_DETECTION)
    if value == "0":
        message = f"{setting(_DETECTION)} keeps ROCm from looking for WSL's GPUs."
    elif value is None and build and (build.rocm_release or _DETECTS_UNASKED) < _DETECTS_UNASKED:
        message = f"Before release 7.13, ROCm looks for WSL's GPUs only if {_DETECTION} is set."
    else:
        return
    yield Finding("error", message, Remedy(variables={_DETECTION: "1"}))


def _predates_wsl(setup: Setup) -> bool:
    """ROCm under WSL starts with RDNA3."""
    is_old = all(name.startswith(("gfx8", "gfx9", "gfx10")) for name in setup.architectures)
    return setup.system == "wsl" and bool(setup.architectures) and is_old


def _reach_windows(setup: Setup) -> Remedy:
    rocm, container = setup.rocm or (0, 0), "A container needs `--device=/dev/dxg`."
    if rocm >= _BRIDGE_IN_WHEELS:
        return Remedy(f"AMD's wheels for this ROCm bring what WSL needs. Update Adrenalin on Windows. {container}")
    note = "Install librocdxg (https://github.com/ROCm/librocdxg), or AMD's torch for ROCm 7.14 or later, which has it."
    if rocm < (7, 1):
        note += " Before ROCm 7.1, replace libhsa-runtime64.so in torch/lib with the one in /opt/rocm/lib instead."
    return Remedy(f"{note} {container}", variables={_DETECTION: "1"} if rocm < _DETECTS_UNASKED else {})


WSL_UNSUPPORTED = Problem(
    id="wsl-unsupported",
    summary="This ROCm release does not support this GPU under WSL",
    messages=[
        *rocm("ROCR: unsupported GPU"),
        *rocm("Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES", only=lambda setup: setup.system == "wsl"),
        *rocm("No WDDM adapters found"),
        *no_gpu(_predates_wsl),
    ],
    when="under WSL",
    applies=lambda setup: "wsl" in setup.systems,
    likelier=_predates_wsl,
    cause="Under WSL, only some ROCm releases work, each with certain GPUs and Windows drivers.",
    check="`uname -r` has `microsoft` in it.",
    remedy="Take the ROCm release and the driver that AMD's guide for WSL names for this GPU. If it names none, use "
    "torch on Windows itself, or on Linux.",
    sources=documented("ROCm/legacy-rocm-build#5106", "ROCm/legacy-rocm-build#4068"),
)

WSL_RUNTIME_MISSING = Problem(
    id="wsl-runtime-missing",
    summary="ROCm's runtime does not reach the GPU from WSL",
    messages=[*no_gpu(), *no_driver(), *rocm("hsa_init Failed", "librocdxg.so…{cannot open|failed}")],
    when="under WSL",
    applies=lambda setup: "wsl" in setup.systems and not setup.is_instinct,
    likelier=lambda setup: setup.system == "wsl",
    cause="WSL has no /dev/kfd, and this ROCm runtime does not use Windows' /dev/dxg in its place.",
    check="`uname -r` has `microsoft` in it.",
    detect=_detect_runtime,
    finding_id="wsl-runtime",
    remedy=_reach_windows,
    probes=("allocation",),
    sources=documented(
        "ROCm/librocdxg#34", "unslothai/unsloth#9729", "ROCm/legacy-rocm-build#3470", "ROCm/TheRock!5283"
    ),
)

WSL_HAS_NO_AMDSMI = Problem(
    id="wsl-has-no-amdsmi",
    summary="This amd-smi does not work under WSL",
    messages=[
        *monitor_finds_no_driver(lambda setup: "wsl" in setup.systems),
        *generic("Failed to infer device type", only=lambda setup: setup.system == "wsl"),
        *rocm("Can't initialize amdsmi", weight=Weight.WARNING, only=lambda setup: setup.system == "wsl"),
    ],
    when="under WSL",
    applies=lambda setup: "wsl" in setup.systems and not setup.is_instinct,
    cause="This amd-smi, rocm-smi or amdsmi package needs the amdgpu kernel driver, which WSL does not have. torch "
    "works without them, but older releases of vLLM need them.",
    check="`uname -r` has `microsoft` in it.",
    remedy="Do not try to load the driver. `rocminfo` shows the GPU. Update vLLM or whatever needs amdsmi. AMD's "
    "builds of amd-smi from September 2026 on have an experimental back end for WSL, which needs librocdxg.",
    sources=documented("ROCm/amdsmi#75", "ROCm/legacy-rocm-build#4055", "ROCm/TheRock!7102"),
)

WSL_PROFILER_ABORTS = Problem(
    id="wsl-profiler-aborts",
    summary="ROCm's profiler library aborts under WSL",
    messages=rocm("Found 0 rocprofiler agents and"),
    when="under WSL, with a torch that loads rocprofiler-sdk",
    cause="rocprofiler-sdk looks for the GPU in KFD, which WSL lacks, and aborts when the runtime has one all the "
    "same.",
    remedy="No remedy is settled. Try another build of torch, such as the one that AMD's guide for WSL names.",
    sources=reported("ROCm/rocprofiler-sdk!149", "ROCm/librocdxg#55"),
)
