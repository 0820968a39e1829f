"""A model that is split over two GPUs fetches its inputs. Kept off the integrated one, it must go on doing so."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, inform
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


PATCH = Patch(
    id="igpu-inputs",
    summary="Bring inputs to a model that was kept off the integrated GPU",
    library=TRANSFORMERS,
    releases=Releases(since="5.0.0", tested_through="5.27.1"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=may_be_mixed_desktop,
    when="where igpu-device-map leaves a model on one device",
    symptom='With `igpu-device-map` alone, a model that is loaded with `device_map="auto"` would refuse inputs that '
    'are on `"cuda"` or on the CPU: "Expected all tensors to be on the same device".',
    cause="transformers gives a model the hooks that move its inputs only where it is split over several devices.",
    upstream="https://github.com/unslothai/unsloth/issues/8792",
    wraps={
        Target("transformers.modeling_utils:PreTrainedModel.from_pretrained", only_if=may_be_mixed_desktop): (
            from_pretrained
        )
    },
)
