"""On RDNA4, torch's allocator option `expandable_segments` lets memory that is in use be overwritten."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, inform, warn
from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.hardware.topology import Gpu, read_topology
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._cures import Cure, Variables, torch_has_started
from hf_rocm_patches.patches.torch._news import is_news

_TAKEN_OUT = "expandable_segments gives NaN on RDNA4, so it is taken out of the allocator's settings. The rest is kept"


def has_rdna4() -> bool:
    return any(map(_is_rdna4, topology.gpus)) if (topology := read_topology()) else False


def _is_rdna4(gpu: Gpu) -> bool:
    return gpu.native_arch in ("gfx1200", "gfx1201")


def _say_so() -> None:
    (warn if is_news(_TAKEN_OUT) else inform)(PATCH.id, _TAKEN_OUT)


def choose_settings() -> Variables:
    if not any(map(_is_rdna4, visible_gpus() or ())):
        return {}
    from hf_rocm_patches.problems.allocator import variables_without_the_option

    if variables := variables_without_the_option():
        _say_so()
    return variables


def set_without_the_option(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """verl, torchtune and others turn the option on with a call."""
    from hf_rocm_patches.problems.allocator import without_the_option

    given = argument(args, kwargs, 0, "env")
    if len(args) + len(kwargs) == 1 and isinstance(given, str) and any(map(_is_rdna4, visible_gpus() or ())):
        SETTINGS.decide()  # The call makes torch read the variables first.
        if (kept := without_the_option(given)) != given:
            _say_so()
            return original(kept)
    return original(*args, **kwargs)


SETTINGS = Cure(choose_settings, has_been_read=torch_has_started)
PATCH = Patch(
    id="rdna4-allocator",
    summary="Keep expandable_segments off on RDNA4",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.REPORTED,
    could_act=has_rdna4,
    when="on Linux, where an RDNA4 GPU is visible and the option is turned on",
    symptom="On an RX 9060, RX 9070 or R9700 with `expandable_segments:True`, training gives NaN, a tensor reads back "
    "as zeros, or a kernel makes an illegal access.",
    cause="The option has torch map and unmap GPU memory as it goes. On these GPUs, memory that is in use is lost.",
    upstream="https://github.com/pytorch/pytorch/issues/195202",
    on_import=SETTINGS.decide,
    on_revert=SETTINGS.withdraw,
    wraps={
        Target("torch.cuda:_lazy_init", only_if=has_rdna4): SETTINGS.before_call,
        Target("torch.cuda.memory:_set_allocator_settings", optional=True, only_if=has_rdna4): set_without_the_option,
        Target("torch._C:_accelerator_setAllocatorSettings", optional=True, only_if=has_rdna4): set_without_the_option,
    },
)
