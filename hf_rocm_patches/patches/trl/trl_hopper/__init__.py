"""trl's tree kernels take an Instinct GPU for Hopper, and refuse it over a fault of Triton on that GPU."""

import sys
from collections.abc import Callable
from types import ModuleType

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Modules, Patch, Releases, inform
from hf_rocm_patches.engine.imports.runs import after_each_run
from hf_rocm_patches.hardware import device_architecture, may_have_gpu
from hf_rocm_patches.patches.trl import TRL

FLAGS = ("IS_NVIDIA_HOPPER", "IS_NVIDIA_BLACKWELL")
_cleared: set[str] = set()  # For all modules together, since one copies another's flag.


def clear_flags(module: ModuleType, *, is_on: Callable[[], bool], has_begun: bool) -> None:
    name = module.__name__

    def clear() -> None:
        namespace = vars(sys.modules[name])
        if not is_on():
            namespace.update(dict.fromkeys(_cleared & namespace.keys(), True))
        # A flag that is set means that trl has started HIP already.
        elif (raised := [flag for flag in FLAGS if namespace.get(flag)]) and (gpu := device_architecture()):
            _cleared.update(raised)
            namespace.update(dict.fromkeys(raised, False))
            inform(PATCH.id, f"trl is told that {gpu.name} is neither Hopper nor Blackwell")

    after_each_run(name, PATCH.id, clear)
    if has_begun:
        clear()


PATCH = Patch(
    id="trl-hopper",
    summary="Keep trl from refusing an Instinct GPU as Hopper",
    library=TRL,
    releases=Releases(since="1.20.0", tested_through="1.20.0"),
    carry=Carry.GUARD,
    could_act=lambda: may_have_gpu(lambda architecture: architecture.capability[0] == 9),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    wraps={
        Modules("trl.kernels.tree_gated_delta_rule"): clear_flags,
        Modules("trl.kernels.tree_mamba2", optional=True): clear_flags,  # It keeps a copy.
    },
    when="with the tree kernels of AsyncGRPOTrainer",
    symptom=(
        "On an MI250X or any other Instinct GPU, the first backward pass of a tree-packed Gated DeltaNet or Mamba-2 "
        "model raises that this Triton gives incorrect results on Hopper GPUs."
    ),
    cause=(
        "trl takes a compute capability of 9 for Hopper, where it refuses Triton 3.4 to 3.7.0. ROCm reports 9 for "
        "Instinct GPUs."
    ),
    log_patterns=(r"Triton >= 3\.4\.0 and < 3\.7\.1 on Hopper GPUs produces incorrect results",),
    upstream="https://github.com/huggingface/trl/blob/v1.20.0/trl/kernels/tree_gated_delta_rule.py",
)
