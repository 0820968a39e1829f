"""What torch is doing around a call, and how to keep our own work out of its sight.

Every private name of torch is bound on import. Where one has gone, the patch fails then, and not in the user's call.
"""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _are_functorch_transforms_active,
    _current_graph_task_id,
    _DisableAutocast,
    _DisableTorchDispatch,
    _dispatch_keys,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _get_current_graph_task_keep_graph
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

F = TypeVar("F", bound=Callable[..., Any])

PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})
count_modes = _len_torch_dispatch_stack
unseen_by_modes = _DisableTorchDispatch
without_autocast = _DisableAutocast
backward_keeps_the_graph = _get_current_graph_task_keep_graph
_set_eval_frame = eval_frame.set_eval_frame
_forward_ad = vars(forward_ad)


def bits_of(*keys: str) -> int:
    return functools.reduce(int.__or__, (DispatchKeySet(getattr(DispatchKey, key)).raw_repr() for key in keys))


_DENSE = bits_of("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView")


def untraced(function: F) -> F:
    """Keeps dynamo out, which takes up any Python frame that it meets. `torch.compiler.disable` would import it."""
    if not hasattr(eval_frame, "skip_code"):
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
        return function

    # Before torch 2.7, dynamo can skip a frame but not those below it.
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tracer = _set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            _set_eval_frame(tracer)

    eval_frame.skip_code(cast(F, wrapper).__code__)
    return cast(F, wrapper)


def is_transformed() -> bool:
    """Whether torch.func, forward AD or a tracer needs to see torch's own operators."""
    is_traced = any(hasattr(mode, "_mode_key") for mode in _get_current_dispatch_mode_stack())
    return is_traced or _are_functorch_transforms_active() or _forward_ad.get("_current_level", -1) >= 0


def is_ordinary_backward(upstream: Tensor) -> bool:
    """False where the gradients will be differentiated in turn, or are batched or traced."""
    is_dense = type(upstream) in PLAIN_TYPES and not _dispatch_keys(upstream).raw_repr() & ~_DENSE
    return is_dense and not torch.is_grad_enabled() and not is_transformed()


def is_checkpointed_selectively() -> bool:
    """Such modes replay the operators' results in order. By name, since xformers and others have their own."""
    names = ("CachingTorchDispatchMode", "CachedTorchDispatchMode")
    return any(type(mode).__name__.endswith(names) for mode in _get_current_dispatch_mode_stack())


def saved_tensors_are_hooked() -> bool:
    """As under non-reentrant checkpointing."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def open_checkpoints() -> list[object]:
    """torch's records of the non-reentrant checkpoints around this call. Each lives while it may be recomputed."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    runners = (it.f_locals.get("gen") for it in callers if it.f_globals.get("__name__") == "torch.utils.checkpoint")
    frames = filter(None, (getattr(runner, "gi_frame", None) for runner in runners))
    return [frame.f_locals["new_frame"] for frame in frames if "new_frame" in frame.f_locals]


def may_be_recomputing() -> bool:
    """As a non-reentrant checkpoint does inside a backward pass."""
    return _current_graph_task_id() != -1 and saved_tensors_are_hooked()


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
