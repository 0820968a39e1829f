"""peft imports an installed torchao for every layer that it adapts, and torchao needs torch.distributed."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import Carry, Evidence, Patch, Releases
from hf_rocm_patches.patches._no_distributed import MISSING_MODULE, WHEN_TORCHAO, hides_torchao, may_hide_torchao
from hf_rocm_patches.patches.peft import PEFT


def is_torchao_available(original: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    try:
        return original(*args, **kwargs) and not hides_torchao(PATCH.id)
    except ImportError:  # It asks for a newer torchao, which would not import either.
        if hides_torchao(PATCH.id):
            return False
        raise


PATCH = Patch(
    id="peft-torchao-no-distributed",
    summary="Keep a torchao that cannot be imported away from peft",
    library=PEFT,
    releases=Releases(since="0.14.0", tested_through="0.22.0"),
    carry=Carry.GUARD,
    could_act=may_hide_torchao,
    evidence=Evidence.REPRODUCED,
    wraps={"peft.import_utils:is_torchao_available": is_torchao_available},
    when=WHEN_TORCHAO,
    symptom="On a torch without torch.distributed, such as AMD's Windows wheels, installing torchao makes adding LoRA "
    "to any model fail with `No module named 'torch._C._distributed_c10d'`.",
    cause="peft imports an installed torchao to see whether a layer is quantized with it. torchao imports "
    "torch.distributed's collectives without checking for them.",
    log_patterns=(MISSING_MODULE,),
    upstream="https://github.com/pytorch/ao/pull/4761",
)
