"""The visible-device variables, read as the runtime reads them. torch_masks.py has torch's own reading."""

import re
from collections.abc import Mapping, Sequence

from hf_rocm_patches.hardware.topology import Gpu

ROCR = "ROCR_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"


def hip_mask(environment: Mapping[str, str]) -> tuple[str, str] | None:
    """The variable that HIP obeys and its value without quotes, or None. HIP takes a pair of quotes for unset."""
    for name in (HIP, CUDA):
        if name in environment:
            quoted = re.fullmatch(r' *"(.*)" *', environment[name], re.DOTALL)
            if not quoted or quoted[1]:
                return name, quoted[1] if quoted else environment[name]
    return None


def after_rocr_mask(gpus: Sequence[Gpu], environment: Mapping[str, str]) -> list[Gpu]:
    """The list ends at an entry that names no GPU, or one that it has named before. An empty entry voids it all."""
    if ROCR not in environment:
        return list(gpus)
    chosen: list[Gpu] = []
    for padded in environment[ROCR].removesuffix(",").split(",")[: len(gpus)]:
        if not (entry := padded.strip(" \t\n\v\f\r").lower()):
            return []
        gpu = _rocr_gpu(entry, gpus)
        if gpu is None or gpu in chosen:
            break
        chosen.append(gpu)
    return chosen


def after_hip_mask(gpus: Sequence[Gpu], environment: Mapping[str, str]) -> list[Gpu]:
    """The list ends at an entry that names no GPU. Repeats are skipped."""
    if (mask := hip_mask(environment)) is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in mask[1].split(","):
        if (gpu := _hip_gpu(entry, gpus)) is None:
            break
        if gpu not in chosen:
            chosen.append(gpu)
    return chosen


def _rocr_gpu(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    if entry.startswith("gpu-") and entry != "gpu-":
        matches = [gpu for gpu in gpus if gpu.uuid and gpu.uuid.lower().startswith(entry)]
        return matches[0] if len(matches) == 1 else None
    # C's strtol: hexadecimal after 0x, octal after 0. The runtime keeps the low 32 bits.
    for base, digits in ((16, "0x0*[0-9a-f]{1,15}"), (8, "0+[0-7]{0,21}"), (10, "[1-9][0-9]{0,17}")):
        if re.fullmatch(f"[+-]?{digits}", entry) and (index := int(entry, base) % 2**32) < len(gpus):
            return gpus[index]
    return None


def _hip_gpu(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    if entry.startswith("GPU-"):
        return next((gpu for gpu in gpus if (gpu.uuid or "GPU-XX").startswith(entry)), None)
    return next((gpu for index, gpu in enumerate(gpus) if entry == str(index)), None)


def mask_for(
    variable: str, gpus: Sequence[Gpu], offered: Sequence[Gpu], environment: Mapping[str, str]
) -> dict[str, str]:
    """The variables to set, so that `variable` selects these GPUs among those that it is offered."""
    numbers = ",".join(str(offered.index(gpu)) for gpu in dict.fromkeys(gpus))
    # Beside ROCR_, torch reads HIP_ alone. And Ray refuses to start where HIP_ and CUDA_ differ.
    needs_both = variable != ROCR and CUDA in environment and (variable == HIP or ROCR in environment)
    return dict.fromkeys((HIP, CUDA) if needs_both else (variable,), numbers)


def hides_every_gpu_on_purpose(environment: Mapping[str, str]) -> bool:
    """The usual ways to ask for the CPU, and what Slurm sets in a job without GPUs."""
    values = [environment.get(ROCR), *(hip_mask(environment) or ())[1:]]
    return any(value is not None and value.strip() in ("", "-1", "NoDevFiles") for value in values)
