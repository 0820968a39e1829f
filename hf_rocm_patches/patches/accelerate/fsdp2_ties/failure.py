"""accelerate moves the model to the meta device before it loads, so an error in between would cost its weights."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from torch.distributed.fsdp import FSDPModule
from torch.nn import Module

from hf_rocm_patches.patches.accelerate._fsdp2.calls import can_keep_weights, is_sharded, loads_from_rank_zero
from hf_rocm_patches.patches.accelerate._fsdp2.ties import named_holders
from hf_rocm_patches.patches.accelerate._fsdp2.torch_internals import forget_unit
from hf_rocm_patches.patches.accelerate.fsdp2_ties.optimizers import Group, names_in, rebind


@contextlib.contextmanager
def put_back_on_failure(accelerator: Any, model: Module, groups: Callable[[], list[Group]]) -> Iterator[None]:
    """After an error the model is as it was, unless its load had ended. `groups` are the optimizers'."""
    if not (loads_from_rank_zero(accelerator, model) and can_keep_weights(accelerator, model)):
        yield
        return
    modules = list(map(_Before, model.modules()))
    tensors = {holder: (holder.get(), holder.get().dtype) for _, holder in named_holders(model)}
    names = names_in(groups(), model)
    try:
        yield
    except BaseException:
        if not is_sharded(model) or any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers())):
            for module in modules:
                module.put_back()
            for holder, (tensor, dtype) in tensors.items():
                holder.set(tensor)  # A scripted module's are in no dict.
                if tensor.dtype != dtype:  # accelerate upcasts in place.
                    tensor.data = tensor.data.to(dtype)
        rebind(groups(), names, model)
        raise


class _Before:
    """A module's class, attributes, children and hooks. With FSDP's, it could neither run nor be prepared again."""

    def __init__(self, module: Module) -> None:
        self._module, self._class, self._attributes = module, type(module), dict(vars(module))
        self._tables = [value for value in self._attributes.values() if type(value) in (dict, OrderedDict)]
        self._contents = [tuple(table.items()) for table in self._tables]

    def put_back(self) -> None:
        if not issubclass(self._class, FSDPModule):
            object.__setattr__(self._module, "__class__", self._class)
            forget_unit(self._module)
        vars(self._module).clear()
        vars(self._module).update(self._attributes)
        for table, contents in zip(self._tables, self._contents, strict=True):
            table.clear()  # In place, since a hook's handle refers to its table.
            table.update(contents)
