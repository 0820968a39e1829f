"""An automatic device map takes the processor's graphics for one more GPU."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, warn
from hf_rocm_patches.hardware.desktop import may_be_mixed_desktop, mixed_desktop
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.accelerate import ACCELERATE

_left_out = False
"""Whether the integrated GPU was left out of budgets by which no model has been placed yet."""
_balanced = False
"""Whether those budgets were balanced. Stock then splits even a model that fits on cuda:0."""


class Budgets(dict[int | str, Any]):
    """Scripts, and the libraries for `balanced_low_0`, take every GPU to be listed. One that is not has no room."""

    def __missing__(self, device: int | str) -> int:
        if isinstance(device, int):
            return 0
        raise KeyError(device)

    def pop(self, device: int | str, /, *default: Any) -> Any:
        return super().pop(device, *default or [self[device]])

    def __delitem__(self, device: int | str) -> None:
        self.pop(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def get_max_memory(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    global _left_out
    found = original(*args, **kwargs)
    if argument(args, kwargs, 0, "max_memory") is not None or not any(isinstance(device, int) for device in found):
        return found
    desktop = mixed_desktop()
    if desktop is None or not any(index in found for index in desktop.discrete):
        return found
    import psutil  # accelerate requires it.

    # Left out, and not given 0 bytes: the first GPU that is listed gets the room for activations and offloaded layers.
    budgets = {device: size for device, size in found.items() if device not in desktop.integrated}
    budgets.setdefault("cpu", psutil.virtual_memory().available)  # accelerate leaves it out beside an integrated GPU.
    warn(PATCH.id, f"automatic device maps leave out {desktop.integrated_gpu}. max_memory chooses otherwise")
    _left_out = True
    return Budgets(budgets)


def get_balanced_memory(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    global _balanced
    budgets = original(*args, **kwargs)
    _balanced = _left_out
    return budgets


def dispatch_model(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A model on one device gets no hooks, and so would refuse the inputs from another that it takes on stock."""
    global _left_out, _balanced
    device_map = argument(args, kwargs, 1, "device_map")
    if _left_out and isinstance(device_map, dict) and (_balanced or 0 not in device_map.values()) and len(args) < 10:
        kwargs["force_hooks"] = True
    _left_out = _balanced = False
    return original(*args, **kwargs)


PATCH = Patch(
    id="igpu-device-map",
    summary='Keep device_map="auto" off the integrated GPU beside a discrete one',
    library=ACCELERATE,
    releases=Releases(since="1.6.0", tested_through="1.16.0"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=may_be_mixed_desktop,
    when="with an integrated GPU beside a discrete one, and no max_memory or visible-devices variable",
    symptom='On a Ryzen desktop with a Radeon, a model that is loaded with `device_map="auto"` crashes or crawls. Half '
    "of it is on the processor's graphics, and what fits neither GPU may go to disk though RAM is free.",
    cause="ROCm lists the integrated GPU with system memory as its own, and accelerate gives every GPU a budget. Its "
    "newer releases then drop the CPU's budget, so as not to count that memory twice.",
    upstream="https://github.com/unslothai/unsloth/issues/8792",
    wraps={
        "accelerate.utils.modeling:get_max_memory": get_max_memory,
        "accelerate.utils.modeling:get_balanced_memory": get_balanced_memory,
        "accelerate.big_modeling:dispatch_model": dispatch_model,
    },
)
