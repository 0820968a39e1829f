"""`visible-devices` and `integrated-gpu`: whether the variables choose the GPUs that were meant."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from hf_rocm_patches.diagnosis.finding import Finding, setting
from hf_rocm_patches.hardware import Gpu
from hf_rocm_patches.hardware.architectures import is_integrated
from hf_rocm_patches.hardware.masks import HIP, ROCR, after_hip_mask, after_rocr_mask, hip_mask
from hf_rocm_patches.hardware.topology import Topology

Mask = Callable[[Sequence[Gpu], Mapping[str, str]], list[Gpu]]


def check_masks(topology: Topology | None) -> Iterator[Finding]:
    if topology is None or not (usable := topology.usable_gpus):
        return
    left = after_rocr_mask(usable, os.environ)
    if ROCR in os.environ:
        yield from _check_mask(ROCR, os.environ[ROCR], after_rocr_mask, usable)
    if left and (mask := hip_mask(os.environ)):
        yield from _check_mask(*mask, after_hip_mask, left)


def check_integrated(topology: Topology | None) -> Iterator[Finding]:
    left = after_rocr_mask(topology.usable_gpus if topology else [], os.environ)
    visible = after_hip_mask(left, os.environ)
    integrated = [gpu for gpu in visible if is_integrated(gpu.native_arch)]
    if integrated and any(is_integrated(gpu.native_arch) is False for gpu in visible):
        message = (
            f"GPU {visible.index(integrated[0])} is an integrated {integrated[0].native_arch} beside a discrete GPU, "
            "and launchers and device_map='auto' will put work on it."
        )
        remedy = _export(HIP, [gpu for gpu in visible if gpu not in integrated], left)
        yield Finding("integrated-gpu", "warning", message, remedy)


def _check_mask(variable: str, value: str, apply: Mask, offered: list[Gpu]) -> Iterator[Finding]:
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
    if stacked and entries and set(entries) <= set(rocr_entries := _entries(os.environ[ROCR])):
        # The same numbers in both variables: they were meant as the machine's.
        meant = [gpu for entry, gpu in zip(rocr_entries, offered, strict=False) if entry in entries]
    else:
        meant = [gpu for entry in entries for gpu in after_rocr_mask(offered, {ROCR: entry})]  # The lenient reading.
    yield Finding("visible-devices", "warning" if chosen else "error", message, _export(variable, meant, offered))


def _entries(value: str) -> list[str]:
    return [entry for padded in value.split(",") if (entry := padded.strip(" \t\r\n\"'"))]


def _export(variable: str, gpus: list[Gpu], offered: list[Gpu]) -> str:
    """Where nothing can be made of the value, it offers them all."""
    numbers = ",".join(str(offered.index(gpu)) for gpu in dict.fromkeys(gpus or offered))
    return f"export {variable}={numbers}" + ("" if gpus else "  # or those of them that are yours")
