"""The visible-device variables: a GPU that the process does not see, or not under the number that it asks for."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from hf_rocm_patches.hardware import Gpu, is_rocm_available, visible_gpus
from hf_rocm_patches.hardware.machine import amd_adapters
from hf_rocm_patches.hardware.masks import CUDA, HIP, ROCR, after_hip_mask, after_rocr_mask, hip_mask, mask_for
from hf_rocm_patches.hardware.torch_masks import torch_count, torch_refuses
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Severity,
    Sign,
    confirmed,
    documented,
    generic,
    hip_error,
    off_windows,
    reported,
    rocm,
    setting,
    vague,
)
from hf_rocm_patches.problems.common.shared_messages import no_gpu
from hf_rocm_patches.problems.common.signs import RAY, SLURM

_NO_SUCH_GPU = [
    *hip_error("invalid device ordinal"),
    *generic("device >= 0 && device < num_gpus"),
    *vague("invalid device ordinal", "local rank … is out of bounds"),
]
_ROCR_MASK = Sign(r"rocr_visible_devices", here=lambda: ROCR in os.environ)
_VISIBILITY_ABORT = Sign(r"\bf(?:\d{4} [\d:. ]+| )agent\.cpp:\d+\] conflicting visibility")
_Mask = Callable[[Sequence[Gpu], Mapping[str, str]], list[Gpu]]


def _detect_bad_masks(setup: Setup) -> Iterator[Finding]:
    if setup.topology is None or not (usable := setup.topology.usable_gpus):
        if setup.topology is None and is_rocm_available():
            yield from _detect_without_topology()
        return
    if lost := _lost_gpu(len(usable)):
        yield lost
        return
    left = after_rocr_mask(usable, os.environ)
    of_rocr = list(_check_mask(ROCR, os.environ[ROCR], after_rocr_mask, usable)) if ROCR in os.environ else []
    yield from of_rocr
    if not left:
        return
    mask = hip_mask(os.environ)
    of_hip = list(_check_mask(*mask, after_hip_mask, left)) if mask else []
    visible = after_hip_mask(left, os.environ)
    if torch_refuses(os.environ):
        yield _refused_by_torch(of_hip[0].remedy if of_hip else _select(HIP, visible, left))
    elif of_rocr or of_hip:
        yield from of_hip
    elif (count := torch_count(os.environ, len(usable))) not in (None, len(visible)):
        settings = " and ".join(setting(name) for name in (ROCR, HIP, CUDA) if name in os.environ)
        message = (
            f"With {settings}, HIP has {len(visible)} GPU{'s' * (len(visible) > 1)}, but torch reads the variables in "
            f"its own way, and torch.cuda.device_count() can give {count} until HIP has started."
        )
        yield Finding("warning", message, _select(HIP, visible, left))


def _lost_gpu(count: int) -> Finding | None:
    """A shorter mask would only hide that a GPU has dropped off the bus."""
    variable, value = (ROCR, os.environ[ROCR]) if ROCR in os.environ else hip_mask(os.environ) or ("", "")
    if (listed := len({entry for entry in _entries(value) if entry.isdecimal() or entry.startswith("GPU-")})) <= count:
        return None
    message = f"{setting(variable)} lists {listed} GPUs, but this process can open only {count}: a GPU may be lost."
    note = (
        "This shows what the driver said. If the node should have them all, keep jobs off it and tell whoever looks "
        "after it. If not, the variable was written for another node or job."
    )
    severity: Severity = "warning" if visible_gpus() and not torch_refuses(os.environ) else "error"
    return Finding(severity, message, Remedy(note, command="sudo dmesg | grep -i amdgpu"))


def _check_mask(variable: str, value: str, apply: _Mask, offered: list[Gpu]) -> Iterator[Finding]:
    entries, chosen = _entries(value), apply(offered, os.environ)
    if chosen and len(chosen) >= len(entries):
        return
    stacked = variable != ROCR and ROCR in os.environ
    source = f"that {setting(ROCR)} leaves" if stacked else "that this process can open"
    outcome = f"only {len(chosen)} of the {len(entries)} GPUs that it lists" if chosen else "no GPU"
    message = (
        f"{setting(variable)} selects {outcome}: it must list different GPUs, by plain numbers from 0 "
        f"or by unique ids, among the {len(offered)} {source}."
    )
    if chosen and not stacked and str(len(offered)) in entries:
        message += f" If this node should have a GPU {len(offered)}, one may be lost: see to that first."
    if stacked and entries and set(entries) <= set(rocr_entries := _entries(os.environ[ROCR])):
        # The same numbers in both variables: they were meant as the machine's.
        meant = [gpu for entry, gpu in zip(rocr_entries, offered, strict=False) if entry in entries]
    else:
        meant = [gpu for entry in entries for gpu in after_rocr_mask(offered, {ROCR: entry})]  # The lenient reading.
    yield Finding("warning" if chosen else "error", message, _select(variable, meant, offered))


def _refused_by_torch(remedy: Remedy) -> Finding:
    message = f"{setting(HIP)} has more entries than {setting(ROCR)}, so torch.cuda.device_count() raises."
    return Finding("error", message, remedy)


def _entries(value: str) -> list[str]:
    return [entry for padded in value.split(",") if (entry := padded.strip(" \t\r\n\"'"))]


def _detect_without_topology() -> Iterator[Finding]:
    """HIP's order is unknown here, but it has no more GPUs than Windows lists."""
    if torch_refuses(os.environ):
        yield _refused_by_torch(Remedy(f"Or list no more GPUs in it than {ROCR} does.", unset=(HIP,)))
    mask, count = hip_mask(os.environ), len(amd_adapters())
    if mask and count and (first := mask[1].partition(",")[0]).isdecimal() and first not in map(str, range(count)):
        message = f"{setting(mask[0])} selects no GPU: the numbers start at 0, and Windows lists {count} of AMD's."
        yield Finding("error", message, Remedy(unset=(mask[0],)))


def _select(variable: str, gpus: list[Gpu], offered: list[Gpu]) -> Remedy:
    """Where nothing can be made of the value, it offers them all."""
    return Remedy(
        "" if gpus else "Or those of them that are yours.", mask_for(variable, gpus or offered, offered, os.environ)
    )


def _keep_one_mask(setup: Setup) -> Remedy:
    """Windows has no ROCr, and Slurm confines a job through ROCr's variable."""
    note = "Choose GPUs with one variable only. Under Slurm, do this inside the job step."
    return Remedy(note, unset=(ROCR,) if setup.system == "windows" else (HIP, CUDA))


VISIBLE_DEVICES_STACKED = Problem(
    id="visible-devices-stacked",
    summary="The visible-device variables leave no GPU",
    messages=[*no_gpu(off_windows), *rocm("HIP_VISIBLE_DEVICES contains more devices than ROCR_VISIBLE_DEVICES")],
    when="under Slurm, and wherever two of the variables are set",
    likelier=lambda setup: setup.is_instinct or SLURM(setup) or RAY(setup) or _ROCR_MASK(setup),
    cause="The visible-device variables name no GPU that is there. HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES count "
    "from 0 among those that ROCR_VISIBLE_DEVICES leaves, so the same numbers in both can do that.",
    check="`env | grep VISIBLE_DEVICES`, inside the job, shows several, an empty one, or too high a number.",
    detect=_detect_bad_masks,
    on_any_torch=True,
    conclusive=lambda setup: setup.is_the_job and setup.can_open_gpu,
    finding_id="visible-devices",
    remedy=_keep_one_mask,
    ran_on_rocm=True,
    sources=documented("lumi-ai-factory/laifs-container-recipes#13", "mcmonkeyprojects/SwarmUI#565"),
)

VISIBLE_DEVICES_DISAGREE = Problem(
    id="visible-devices-disagree",
    summary="Two visible-device variables name different GPUs",
    messages=[
        *rocm("Conflicting visibility of agent-", only=_VISIBILITY_ABORT),
        *rocm("Inconsistent GPU visibility env vars: HIP_VISIBLE_DEVICES"),
    ],
    when="where an image, Slurm or Ray sets one of the variables, and the job another",
    applies=off_windows,
    cause="HIP_VISIBLE_DEVICES disagrees with CUDA_VISIBLE_DEVICES or GPU_DEVICE_ORDINAL. vLLM and some builds of "
    "ROCm's profiler library abort on that.",
    remedy=Remedy(
        "Do this inside the job step, and choose GPUs with HIP_VISIBLE_DEVICES alone.",
        unset=(CUDA, "GPU_DEVICE_ORDINAL"),
    ),
    sources=documented("ROCm/TheRock!6398", "ROCm/rocm-systems!11384", "pytorch/pytorch!183622"),
)

RAY_REJECTS_VISIBLE_DEVICES = Problem(
    id="ray-rejects-visible-devices",
    summary="Ray refuses the visible-device variables",
    messages=[
        *rocm("Please use HIP_VISIBLE_DEVICES instead of ROCR_VISIBLE_DEVICES"),
        *generic(
            "Please don't set ROCR_VISIBLE_DEVICES when HIP/CUDA_VISIBLE_DEVICES is set",
            "{Inconsistent|Inconsistant} values found. Please use either HIP_VISIBLE_DEVICES",
        ),
    ],
    when="with Ray, vLLM or verl under Slurm, which sets ROCR_VISIBLE_DEVICES",
    applies=off_windows,
    cause="Ray hands out GPUs through HIP_VISIBLE_DEVICES, and refuses a choice of GPUs made with the others.",
    remedy=Remedy(
        "Do this inside the job step. Ray then has all the GPUs that the job was given. To use fewer, keep only those "
        "in the new HIP_VISIBLE_DEVICES.",
        # The other two count within ROCR's list, so without it their numbers could be another job's GPUs.
        command='export HIP_VISIBLE_DEVICES="${ROCR_VISIBLE_DEVICES:-${HIP_VISIBLE_DEVICES:-$CUDA_VISIBLE_DEVICES}}"; '
        "unset ROCR_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES",
    ),
    ran_on_rocm=True,
    sources=documented("ray-project/ray#53737", "ray-project/ray!51104", "lumi-ai-factory/laifs-container-recipes#13"),
)

RANK_SEES_TOO_FEW_GPUS = Problem(
    id="rank-sees-too-few-gpus",
    summary="A rank sees fewer GPUs than it counts on",
    messages=[*_NO_SUCH_GPU, *generic("Duplicate GPU detected", "AssertionError: Invalid device id")],
    when="under Slurm with `--gpus-per-task`, or with more ranks on a node than GPUs",
    likelier=lambda setup: SLURM(setup) and not RAY(setup),
    cause="The ranks do not each get a GPU of their own: they pick by local rank, and some see fewer GPUs than that.",
    check="`torch.cuda.device_count()` in the failing rank is less than the number of ranks on its node.",
    remedy="Let every rank see all the node's GPUs (Slurm: `--gpus-per-node`, not `--gpus-per-task`), start no more "
    "ranks than GPUs, and have each call `torch.cuda.set_device(local_rank)`.",
    sources=reported("deepspeedai/DeepSpeed!3165", "vllm-project/vllm#12572"),
)

RAY_HIDES_GPUS = Problem(
    id="ray-hides-gpus",
    summary="Ray shows a worker only its own GPU",
    messages=_NO_SUCH_GPU,
    when="under Ray",
    applies=off_windows,
    likelier=RAY,
    cause="Ray leaves each worker one GPU, numbered 0, while the library asks for a GPU by its number on the node.",
    check="The job runs under Ray, as vLLM on several nodes and verl do.",
    remedy=Remedy(
        "Set them before Ray starts, on every node.",
        variables={
            "RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES": "1",
            "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",  # Where only CUDA_ is set, Ray uses that one.
            "RAY_EXPERIMENTAL_NOSET_ROCR_VISIBLE_DEVICES": "1",
        },
    ),
    sources=confirmed("vllm-project/vllm!21522", "vllm-project/vllm#12572", "ray-project/ray#49260"),
)
