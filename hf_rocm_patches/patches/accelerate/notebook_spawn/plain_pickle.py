"""Whether multiprocessing's own pickling, which upstream's launch uses, would get a function to a spawned rank."""

import os
import pickle
from collections.abc import Collection
from multiprocessing.reduction import ForkingPickler
from typing import IO, Any

import torch

from hf_rocm_patches.patches.accelerate.notebook_spawn.packing import name_in_main
from hf_rocm_patches.patches.accelerate.notebook_spawn.sharing import is_shared, works_only_through_fork

_MOVED_TO_SHARED_MEMORY = (torch.Tensor, torch.TypedStorage, torch.UntypedStorage)


def plain_pickle_sends(payload: Any, imported_names: Collection[str]) -> bool:
    """`imported_names` are those that the rank will have in `__main__`."""
    try:
        with open(os.devnull, "wb") as nowhere:
            _Rehearsal(nowhere, imported_names).dump(payload)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    except Exception:  # noqa: BLE001 - such as an object that can be pickled only while a process is being started
        return True
    return True


class _Rehearsal(ForkingPickler):
    """It skips what pickling would change: tensors, and handles that are duplicated for the child."""

    def __init__(self, stream: IO[bytes], imported_names: Collection[str]) -> None:
        super().__init__(stream)
        self._imported_names = imported_names

    def reducer_override(self, obj: Any) -> Any:
        name = name_in_main(obj)
        if (name and name.partition(".")[0] not in self._imported_names) or works_only_through_fork(obj):
            raise pickle.PicklingError
        kind = type(obj)
        if is_shared(obj) or (issubclass(kind, _MOVED_TO_SHARED_MEMORY) and kind in self.dispatch_table):
            return tuple, ()
        return NotImplemented
