"""What a model loses when it is kept off the integrated GPU: the hooks that fetch its inputs, and room."""

import inspect
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, inform, warn
from hf_rocm_patches.hardware.desktop import may_be_mixed_desktop, mixed_desktop
from hf_rocm_patches.patches.transformers import TRANSFORMERS

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")


def from_pretrained(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    strategy = kwargs.get("device_map")
    if strategy not in _STRATEGIES or kwargs.get("max_memory") is not None or mixed_desktop() is None:
        return result
    model = result[0] if isinstance(result, tuple) else result
    device = model.device.index if model.device.type == "cuda" else model.device.type
    # "sequential" begins on cuda:0, so stock does not split a model that fits there.
    if not hasattr(model, "_hf_hook") and (strategy, device) != ("sequential", 0):
        from accelerate import dispatch_model

        dispatch_model(model, {"": device}, skip_keys=model._skip_keys_device_placement, force_hooks=True)
        inform(PATCH.id, f"the model is on {model.device} alone, and has accelerate's hooks to bring its inputs there")
    return result


def get_device_map(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Most quantizers refuse a map that spills into RAM, where stock's would have spilled onto the integrated GPU."""
    try:
        return original(*args, **kwargs)
    except ValueError:
        if len(args) < 4 or args[2] is not None or args[3] is None or (desktop := mixed_desktop()) is None:
            raise
    from accelerate.utils import get_max_memory

    device_map = original(*args[:2], inspect.unwrap(get_max_memory)(), *args[3:], **kwargs)
    warn(
        PATCH.id,
        f"the quantized model does not fit on {desktop.discrete_gpus} and cannot be offloaded, so it uses "
        f"{desktop.integrated_gpu}, after all. That may crash or crawl: a smaller model avoids it",
    )
    return device_map


PATCH = Patch(
    id="igpu-inputs",
    summary="Bring inputs to a model that was kept off the integrated GPU",
    library=TRANSFORMERS,
    releases=Releases(since="5.0.0", tested_through="5.27.1"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=may_be_mixed_desktop,
    when="where igpu-device-map leaves a model on one device, or a quantized one without room",
    symptom='With `igpu-device-map` alone, a model that is loaded with `device_map="auto"` would refuse inputs that '
    'are on `"cuda"` or on the CPU: "Expected all tensors to be on the same device".',
    cause="transformers gives a model the hooks that move its inputs only where it is split over several devices.",
    upstream="https://github.com/unslothai/unsloth/issues/8792",
    wraps={
        Target("transformers.modeling_utils:PreTrainedModel.from_pretrained", only_if=may_be_mixed_desktop): (
            from_pretrained
        ),
        Target("transformers.integrations.accelerate:_get_device_map", only_if=may_be_mixed_desktop): get_device_map,
    },
)
