"""Turning `--gpu_ids` into visible-device variables, inside the GPUs that the launcher was given."""

import itertools
import re
from typing import Any

from hf_rocm_patches.engine import caution, inform, warn_here
from hf_rocm_patches.hardware.masks import CUDA, HIP, ROCR, hip_mask
from hf_rocm_patches.patches.accelerate._script import file_that_matches

_MAY_SET_A_MASK = rf"(?<!get\(.)(?<!getenv\(.)({CUDA}|{ROCR})"


def select_gpus(environment: dict[str, str], gpu_ids: str, options: Any) -> None:
    variable, listed = hip_mask(environment) or (None, "")
    if variable == HIP:
        ranks = str(getattr(options, "nproc_per_node", ""))
        _narrow_allocation(environment, gpu_ids, listed, int(ranks) if ranks.isdecimal() else 1)
    elif ROCR in environment:
        _correct_count(environment, gpu_ids, options)


def _narrow_allocation(environment: dict[str, str], gpu_ids: str, listed: str, ranks: int) -> None:
    chosen = _choose(gpu_ids, listed, environment.get(ROCR))
    if chosen and len(chosen) < min(ranks, len(_entries(listed))):
        # RCCL refuses ranks that share a GPU. By default there is one for each GPU of the allocation.
        _warn(
            f"--gpu_ids {gpu_ids} names too few GPUs for {ranks} ranks, so the job keeps all of {HIP}={listed}. "
            "To use fewer, lower --num_processes"
        )
    elif chosen and ",".join(chosen) != environment[HIP]:
        _set_masks(environment, chosen, gpu_ids)
    if environment.get(CUDA, environment[HIP]) != environment[HIP]:
        environment[CUDA] = environment[HIP]
        inform("launch-gpu-ids", f"gave {CUDA}, which HIP ignores, the value of {HIP}: Ray refuses two that differ")


def _correct_count(environment: dict[str, str], gpu_ids: str, options: Any) -> None:
    """Under ROCR_ alone the job gets the right GPUs, but torch counts all of ROCR_ until HIP has started."""
    chosen = _choose(gpu_ids, None, environment[ROCR])
    if not chosen or len(chosen) == len(environment[ROCR].split(",")):
        return
    if script := file_that_matches(_MAY_SET_A_MASK, options):
        _warn(
            f"torch may count all of {ROCR} despite --gpu_ids {gpu_ids}. {HIP}={','.join(chosen)} would mend that, "
            f"but would override a choice of GPUs in {script}, so it is not set"
        )
    else:
        _set_masks(environment, chosen, gpu_ids)


def _set_masks(environment: dict[str, str], chosen: list[str], gpu_ids: str) -> None:
    environment[HIP] = environment[CUDA] = ",".join(chosen)
    warn_here("launch-gpu-ids", f"set {HIP}={environment[HIP]} for --gpu_ids {gpu_ids}. It takes the place of {CUDA}")


def _choose(gpu_ids: str, hip: str | None, rocr: str | None) -> list[str] | None:
    """HIP's ids for the job, or None to leave them alone."""
    option = f"--gpu_ids {gpu_ids}"
    wanted = list(dict.fromkeys(entry.strip() for entry in gpu_ids.split(",") if entry.strip()))
    if not wanted or not all(map(_is_id, wanted)):
        _warn(f"{option} is not a list of GPUs, so {HIP} stays as it is")
        return None
    chosen = wanted
    if hip is not None:
        entries = _entries(hip)
        as_ids, as_positions = _readings(wanted, entries)
        if as_positions == entries and as_ids:
            return entries  # It has those GPUs already, and they keep their numbers.
        if not (chosen := as_ids or as_positions):
            _warn(f"{option} has no effect: it reaches outside {HIP}={hip}, which stays as it is")
            return None
        if as_ids and as_positions and set(as_ids) != set(as_positions):
            _warn_of_two_readings(option, f"{HIP}={hip}", taken=as_ids, other=as_positions)
    if rocr is not None:
        entries = [entry.strip() for entry in rocr.split(",")]  # As torch counts.
        if len(chosen) > len(entries):
            _warn(f"{option} names more GPUs than {ROCR}={rocr} leaves, so {HIP} stays as it is")
            return None
        as_ids, as_positions = _readings(chosen, entries)
        if any(entry.isdecimal() and int(entry) >= len(entries) for entry in chosen):
            _warn(f"{option} will miss GPUs: HIP numbers those that {ROCR}={rocr} leaves from 0")
        elif hip is None and as_ids and as_positions and set(as_ids) != set(as_positions):
            _warn_of_two_readings(option, f"{ROCR}={rocr}", taken=as_positions, other=as_ids)
    return chosen


def _entries(hip: str) -> list[str]:
    """As far as HIP reads."""
    return list(dict.fromkeys(itertools.takewhile(_is_id, hip.split(","))))


def _readings(wanted: list[str], entries: list[str]) -> tuple[list[str], list[str]]:
    """The entries that are meant if `wanted` are ids, and if they are positions. Empty where they cannot be."""
    by_position = {str(position): entry for position, entry in enumerate(entries)}
    as_positions = [by_position[entry] for entry in wanted] if set(wanted) <= set(by_position) else []
    return wanted if set(wanted) <= set(entries) else [], as_positions


def _warn_of_two_readings(option: str, allocation: str, *, taken: list[str], other: list[str]) -> None:
    _warn(
        f"under {allocation}, {option} could be ids or positions in that list. "
        f"The job gets its GPUs {','.join(taken)}, and not {','.join(other)}"
    )


def _warn(message: str) -> None:
    caution("launch-gpu-ids", message, here=True)  # Each node's launcher has an allocation of its own.


def _is_id(entry: str) -> bool:
    return bool(re.fullmatch(r"0|[1-9][0-9]{0,8}|GPU-[0-9a-f]+", entry))
