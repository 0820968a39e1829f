"""The objects that exist to be shared between processes, and that a copy would therefore break."""

import ctypes
import mmap
import os
import socket
import sys
from multiprocessing import connection, managers, process, queues, sharedctypes, synchronize
from typing import Any

import numpy
import torch

_MADE_OF_SEMAPHORES = (
    synchronize.SemLock,
    synchronize.Condition,
    synchronize.Event,
    synchronize.Barrier,
    queues.Queue,
    queues.SimpleQueue,
    sharedctypes.SynchronizedBase,
)
_HANDLES = (
    *_MADE_OF_SEMAPHORES,
    connection._ConnectionBase,
    managers.BaseProxy,
    process.AuthenticationString,  # type: ignore[attr-defined]
    socket.socket,
    torch.cuda.Event,
)
_C_VALUES = (ctypes.Array, ctypes.Structure, ctypes._SimpleCData)


def is_shared(obj: Any) -> bool:
    kind = type(obj)
    if kind is torch.UntypedStorage:
        return _in_shared_memory(obj)
    if issubclass(kind, _C_VALUES):
        return hasattr(obj, "_wrapper")  # A RawValue or RawArray.
    return issubclass(kind, _HANDLES)


def works_only_through_fork(obj: Any) -> bool:
    """The fork context, Linux's default before Python 3.14, deletes each semaphore's name as soon as it is open."""
    if isinstance(obj, synchronize.SemLock):
        return sys.platform != "win32" and vars(obj)["_semlock"].name is None
    return isinstance(obj, _MADE_OF_SEMAPHORES) and any(map(works_only_through_fork, vars(obj).values()))


def reduce_shared_array(array: Any) -> tuple[Any, ...] | None:
    """An array on a mapped file or on shared memory, as a view of its owner. None for any other."""
    owner = array
    while isinstance(owner, numpy.ndarray | memoryview) and not _maps_a_file(owner):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if not (array.size and array.flags.writeable):
        return None
    if _maps_a_file(owner) and owner.mode != "c":
        if owner is array:
            order = "C" if array.flags.c_contiguous else "F"
            return numpy.memmap, (array.filename, array.dtype, "r+", array.offset, array.shape, order)
        start = owner.ctypes.data
    elif isinstance(owner, mmap.mmap) or is_shared(owner):  # pickle refuses the first, which only a fork can share.
        start = numpy.frombuffer(owner, "uint8").ctypes.data
    else:
        return None
    return numpy.ndarray, (array.shape, array.dtype, owner, array.ctypes.data - start, array.strides)


def _maps_a_file(array: Any) -> bool:
    return (
        isinstance(array, numpy.memmap) and isinstance(array.base, mmap.mmap) and os.path.exists(array.filename or "")
    )


def _in_shared_memory(storage: Any) -> bool:
    """`is_shared()` alone is also true of all GPU memory, and of mapped files."""
    if storage.device.type != "cpu" or not storage.is_shared():
        return False
    try:
        return storage._get_shared_fd() >= 0
    except RuntimeError:  # Shared by name, under the "file_system" strategy.
        return True
