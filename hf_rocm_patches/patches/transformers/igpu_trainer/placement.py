"""Which GPUs a Trainer in one process works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from hf_rocm_patches.engine import caution, warn
from hf_rocm_patches.hardware.desktop import Desktop, mixed_desktop

_FIRST_GPU = torch.device("cuda", 0)
_model = ContextVar[Any]("model", default=None)


def keep_to_discrete_gpus(arguments: Any, device: Any) -> Any:
    """The device to train on, in place of the one that `arguments` has just chosen."""
    # Only transformers' own default counts several GPUs.
    if device != _FIRST_GPU or arguments._n_gpu < 2 or (desktop := mixed_desktop()) is None:
        return device
    first_discrete = torch.device("cuda", desktop.discrete[0])
    if arguments.distributed_state.device not in (torch.device("cuda"), first_discrete):
        return device  # The user's choice, through ACCELERATE_TORCH_DEVICE.
    if _script_has_chosen(_model.get(), desktop):
        return device
    arguments._n_gpu = count = len(desktop.discrete)
    warn(
        "igpu-trainer",
        f"Trainer uses {desktop.discrete_gpus} and leaves out {desktop.integrated_gpu}. With DataParallel's share for "
        f"that GPU gone, the global batch is {count} times the per-device batch, and not {desktop.gpu_count} times",
    )
    if device != first_discrete:
        _set_devices(arguments, first_discrete)
    return first_discrete


@contextmanager
def following(model: Any, arguments: Any) -> Iterator[None]:
    reconsider(model, arguments)
    token = _model.set(model)  # For the arguments that Trainer makes where it is given none.
    try:
        yield
    finally:
        _model.reset(token)


def reconsider(model: Any, arguments: Any) -> None:
    """The arguments were made before the model was known."""
    cache = _device_cache(arguments)
    if cache and (desktop := _narrowed_on(arguments)) and _script_has_chosen(model, desktop):
        arguments._n_gpu = desktop.gpu_count
        vars(arguments)[cache] = _FIRST_GPU
        _set_devices(arguments, torch.device("cuda"))


def replicate_on_discrete_gpus(wrapped: Any, arguments: Any) -> Any:
    """Trainer gives DataParallel no list of GPUs, so it has taken them all."""
    desktop = _narrowed_on(arguments) if type(wrapped) is torch.nn.DataParallel else None
    if desktop and len(wrapped.device_ids) == desktop.gpu_count:
        return torch.nn.DataParallel(wrapped.module, device_ids=desktop.discrete)
    return wrapped


def _script_has_chosen(model: Any, desktop: Desktop) -> bool:
    """What is on the integrated GPU already, such as a loss's weights, would not follow Trainer to another."""
    parameters = model.parameters() if issubclass(type(model), torch.nn.Module) else ()
    in_use = 0 in desktop.integrated and (
        torch.cuda.memory_allocated(0) > 0 or any(parameter.device == _FIRST_GPU for parameter in parameters)
    )
    if in_use:
        caution(
            "igpu-trainer",
            f"the script has put tensors on {desktop.integrated_gpu}, so Trainer keeps its own choice of GPUs and of "
            f"batch. To train on {desktop.discrete_gpus}, start the job with {desktop.discrete_only}",
        )
    return in_use


def _narrowed_on(arguments: Any) -> Desktop | None:
    """Told from their values: they are saved with each checkpoint, and so get no mark of ours."""
    if arguments.device.type != "cuda" or arguments.parallel_mode.value == "distributed":
        return None
    desktop = mixed_desktop()
    if desktop and arguments.device.index == desktop.discrete[0] and arguments.n_gpu <= len(desktop.discrete):
        return desktop
    return None


def _device_cache(arguments: Any) -> str | None:
    """transformers 4 has a cached_property of its own, which adds a prefix."""
    names = ("_setup_devices", "__cached__setup_devices")
    return next((name for name in names if name in getattr(arguments, "__dict__", ())), None)


def _set_devices(arguments: Any, device: torch.device) -> None:
    """accelerate refuses a quantized model on cuda:1 while its own device is "cuda"."""
    from accelerate.state import AcceleratorState

    torch.cuda.set_device(device.index or 0)  # As transformers does for its own choice.
    arguments.distributed_state.device = device
    if "device" in AcceleratorState._shared_state:  # A copy, taken when an Accelerator was made.
        AcceleratorState._shared_state["device"] = device
