"""transformers' tensor-parallel loader raises after it has installed a parameter that the plan does not shard."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from hf_rocm_patches.engine import Evidence, Patch, Releases, inform
from hf_rocm_patches.hardware import has_distributed
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.transformers import TRANSFORMERS

# For a model that is being loaded, each parameter that is kept whole and the mesh of the ranks that hold it.
_replicated: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def shard_or_replicate(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except UnboundLocalError as error:
        from transformers.integrations.tensor_parallel import _get_parameter_tp_plan

        model, parameter_name = argument(args, kwargs, 0, "model"), argument(args, kwargs, 3, "parameter_name")
        if "'tp_layer'" not in str(error) or _get_parameter_tp_plan(parameter_name, model.tp_plan or {}) is not None:
            raise
    inform(PATCH.id, "a parameter that the tensor-parallel plan does not name is kept whole on every rank")
    _replicated.setdefault(model, {})[parameter_name] = argument(args, kwargs, 7, "device_mesh")
    return model.get_parameter(parameter_name)


def initialize_alike(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Each rank draws its own values, and copies that start apart stay apart."""
    original(*args, **kwargs)
    from torch import distributed

    model = argument(args, kwargs, 0, "self")
    for name, mesh in sorted(_replicated.pop(model, {}).items()):  # Each rank met them in an order of its own.
        group = mesh.get_group()
        distributed.broadcast(model.get_parameter(name).data, distributed.get_global_rank(group, 0), group)


PATCH = Patch(
    id="tp-replicated-parameter",
    summary="Load parameters that the tensor-parallel plan does not name",
    library=TRANSFORMERS,
    releases=Releases(since="5.4.0", fixed_in="5.7.0"),
    could_act=lambda: has_distributed() is not False,
    evidence=Evidence.REPRODUCED,
    wraps={
        "transformers.integrations.tensor_parallel:shard_and_distribute_module": shard_or_replicate,
        "transformers.modeling_utils:PreTrainedModel._initialize_missing_keys": initialize_alike,
    },
    symptom=(
        "`from_pretrained` with `tp_plan` raises UnboundLocalError on `tp_layer` when the checkpoint lacks a parameter "
        "that the plan does not shard, such as a new classification head."
    ),
    cause=(
        "`shard_and_distribute_module` installs the parameter and then calls its parallel style, "
        "which a parameter without an entry in the plan does not have."
    ),
    log_patterns=(r"UnboundLocalError: (cannot access )?local variable 'tp_layer'",),
    upstream="https://github.com/huggingface/transformers/pull/45675",
)
