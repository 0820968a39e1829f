"""From ROCm 7.13, the runtime takes back a gfx90a's scratch memory after each collective, so small ones crawl."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, inform
from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.hardware.launch import has_several_ranks
from hf_rocm_patches.hardware.topology import read_topology
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._cures import Cure, Variables, hip_starters, variables_for
from hf_rocm_patches.patches.torch._groups import INIT_PROCESS_GROUP, is_for_several_ranks

_joins_a_group = False


def may_be_affected() -> bool:
    topology, build = read_topology(), torch_build()
    has_gfx90a = topology and any(gpu.native_arch == "gfx90a" for gpu in topology.gpus)
    return bool(has_gfx90a and build and build.rocm_before((7, 13)) is False)


def choose_variable() -> Variables:
    if not ((_joins_a_group or has_several_ranks()) and may_be_affected()):
        return {}
    from hf_rocm_patches.problems.rccl import SCRATCH_RECLAIM

    if variables := variables_for(SCRATCH_RECLAIM, PATCH.id):
        inform(PATCH.id, "HSA_NO_SCRATCH_RECLAIM=1 is set, without which small collectives are slow on this ROCm")
    return variables


def join_group(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Ranks that a script spawns by itself have no launcher's variables."""
    global _joins_a_group
    if is_for_several_ranks(args, kwargs):
        _joins_a_group = True
        KEEP_SCRATCH.decide(again=True)
    return original(*args, **kwargs)


KEEP_SCRATCH = Cure(choose_variable)
PATCH = Patch(
    id="gfx90a-scratch",
    summary="Keep small collectives fast on the MI200 series",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=may_be_affected,
    when="in a job of several ranks on gfx90a, from ROCm 7.13, unless HSA_NO_SCRATCH_RECLAIM is set",
    symptom="On the MI210, MI250 and MI250X, collectives under 16 MB take 5 to 10 times as long as on ROCm 7.12.",
    cause="The runtime takes back scratch memory after each launch, which adds a fixed cost to every collective.",
    upstream="https://github.com/ROCm/rocm-systems/pull/8657",
    on_import=KEEP_SCRATCH.decide,
    on_revert=KEEP_SCRATCH.withdraw,
    wraps={
        **dict.fromkeys(hip_starters(only_if=may_be_affected), KEEP_SCRATCH.before_call),
        Target(INIT_PROCESS_GROUP, only_if=may_be_affected): join_group,
    },
)
