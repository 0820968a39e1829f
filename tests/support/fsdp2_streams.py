"""GPU streams as the uploader sees them: slow ones on a GPU, and faked ones on the CPU. For an Interpreter only."""

import itertools
import math
import threading
import time
import weakref

import torch

from hf_rocm_patches.patches._staging import buffers, copies, loading, upload
from hf_rocm_patches.patches.accelerate._fsdp2 import copies as packs
from hf_rocm_patches.patches.accelerate._fsdp2 import staging, transfer

CHUNK_BYTES = 4096
HOST_BUFFERS = weakref.WeakSet()


class LazyStream(torch.overrides.TorchFunctionMode):
    """As late as a GPU may be: it makes a copy only when the host waits, which a blocking copy from the host does."""

    def __init__(self, _device):
        super().__init__()
        self._queued, self._has_waited = [], False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is not torch.Tensor.copy_ or self._is_on_host(args[0]):
            return function(*args, **kwargs)
        assert self._has_waited, "the target's memory may still be in use on the main stream"
        self._queued.append(args[:2])
        if self._is_on_host(args[1]) and not kwargs.get("non_blocking"):
            self.synchronize()
        return args[0]

    def wait_event(self, event):
        self._has_waited = event == "the main stream is done"

    def synchronize(self):
        time.sleep(0.001)
        with torch._C.DisableTorchFunction():
            while self._queued:
                torch.Tensor.copy_(*self._queued.pop(0))

    def _is_on_host(self, tensor):
        return tensor.untyped_storage() in HOST_BUFFERS


class Uploads:
    """Makes small tensors take the threads' way, and watches it. The options say which pin or copy fails first."""

    def __init__(self, *, cpus=4, refuse_pin=math.inf, fail_copy=None):
        self.pinned, self.most_pinned, self.threads, self.released_with = {}, 0, set(), []
        self._refuse_pin, self._pins, self._copies = refuse_pin, itertools.count(), itertools.count()
        upload.BYTES_WORTH_A_THREAD = upload.SMALLEST_LOAD_BYTES = 1
        staging.COPY_WORTH_A_THREAD_BYTES = loading.SMALLEST_STAGED_BYTES = 64
        copies.CHUNK_BYTES = buffers.CHUNK_BYTES = loading.CHUNK_BYTES = packs.CHUNK_BYTES = CHUNK_BYTES
        transfer.CPU_SIZES = transfer.GPU_SIZES = transfer.Sizes(8 << 10, 32 << 10, 32 << 10, buffers=3)
        transfer.UNBUFFERED_WINDOW_BYTES = 32 << 10
        staging.share_of_cpus = loading.share_of_cpus = lambda **_: cpus
        self._empty, torch.empty = torch.empty, self._watched_empty
        release = getattr(torch._C, "_host_emptyCache", lambda: None)
        torch._C._host_emptyCache = lambda: (self.released_with.append(sum(self.pinned.values())), release())
        if not torch.cuda.is_available():
            upload.UPLOADS_TO = "cpu"
            torch.cuda.Stream, torch.cuda.set_stream = LazyStream, LazyStream.__enter__
            torch.cuda.current_stream = lambda _: self
        wait_event = torch.cuda.Stream.wait_event

        def wait_longer(stream, event):
            if threading.current_thread() is not threading.main_thread():
                self.threads.add(threading.current_thread())
                if next(self._copies) == fail_copy:
                    raise OSError("the link is down")
                if torch.cuda.is_available():
                    torch.cuda._sleep(2_000_000)  # About a millisecond, in which the thread could refill its buffer.
            wait_event(stream, event)

        torch.cuda.Stream.wait_event = wait_longer

    def record_event(self):
        return "the main stream is done"

    def _watched_empty(self, *args, pin_memory=False, **kwargs):
        if pin_memory and next(self._pins) >= self._refuse_pin:
            raise RuntimeError("CUDA error: out of memory")
        tensor = self._empty(*args, pin_memory=pin_memory and torch.cuda.is_available(), **kwargs)
        if args == (CHUNK_BYTES,) and threading.current_thread() is not threading.main_thread():
            HOST_BUFFERS.add(tensor.untyped_storage())
        if pin_memory:
            self.pinned[tensor.data_ptr()] = tensor.nbytes
            self.most_pinned = max(self.most_pinned, sum(self.pinned.values()))
            weakref.finalize(tensor.untyped_storage(), self.pinned.pop, tensor.data_ptr())
        return tensor
