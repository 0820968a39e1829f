"""From host memory to a GPU at the link's speed: threads that each have a pinned buffer and a stream.

One thread cannot read memory as fast as the link takes it, and a copy from pageable memory is made by one thread.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from hf_rocm_patches.patches._staging.buffers import Buffer, Views, unpin_dropped_buffers
from hf_rocm_patches.patches._staging.copies import CHUNK_BYTES, Copy

UPLOADS_TO = "cuda"  # ROCm's GPUs have this name too.
MOST_THREADS = 8  # More spend their time waiting for the GIL.
BYTES_WORTH_A_THREAD = 128 << 20  # Pinning its buffer takes some milliseconds.
SMALLEST_LOAD_BYTES = 512 << 20
CALLERS_BUFFERS = 4  # As many as transformers has threads.


def useful_threads(total_bytes: int, cpus: int) -> int:
    """0 where an ordinary copy is as fast. Else at least two, so that one reads while the other waits for the link."""
    if total_bytes < SMALLEST_LOAD_BYTES:
        return 0
    return max(2, min(MOST_THREADS, cpus, total_bytes // BYTES_WORTH_A_THREAD))


class _Job(NamedTuple):
    copy: Copy
    free: Any
    """An event on the GPU, after which the target may be written."""
    fail: Callable[[Exception], None]
    arrived: threading.Event


class Uploader:
    """Any thread may use it, for any GPU. Raises RuntimeError where no more threads can be started."""

    def __init__(self, threads: int, reshapes_on: torch.device | None = None) -> None:
        """`reshapes_on` is the GPU that may have to cast or transpose, for which each thread needs room there."""
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._spare: queue.LifoQueue[Buffer] = queue.LifoQueue()
        for _ in range(CALLERS_BUFFERS):
            self._spare.put(Buffer())
        try:
            for _ in range(threads):
                # Allocated here: torch would keep it reserved for the thread's own stream, and lend it to no other.
                landing = torch.empty(CHUNK_BYTES, dtype=torch.uint8, device=reshapes_on) if reshapes_on else None
                thread = threading.Thread(target=self._work, args=[landing], name="hf-rocm-upload", daemon=True)
                thread.start()
                self._threads.append(thread)
        except RuntimeError:
            self.close()
            raise

    def start(self, copies: Sequence[Copy], fail: Callable[[Exception], None]) -> list[threading.Event]:
        """To one GPU. The events are set as the values arrive, for any stream to read, or after a call of `fail`."""
        # The targets' memory may have had another use, by work that is still queued on this thread's stream.
        free = torch.cuda.current_stream(copies[0].target.device).record_event()
        jobs = [_Job(chunk, free, fail, threading.Event()) for copy in copies for chunk in copy.chunks()]
        for job in jobs:
            self._jobs.put(job)
        return [job.arrived for job in jobs]

    def copy_here(self, source: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
        """`source.to(device, dtype)`, for a contiguous one that fits a buffer. Waking a thread would take longer."""
        buffer = self._spare.get()
        try:
            staged = buffer.fill([source], dtype, source.shape)
            if staged.stride() != source.stride():  # Those of dimensions of length 1 tell the memory format.
                staged = staged.as_strided(source.shape, source.stride())
            return staged.to(device, copy=True)
        finally:
            self._spare.put(buffer)
            buffer = staged = None  # type: ignore[assignment]  # A traceback would keep them pinned.

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()
        del self._spare
        unpin_dropped_buffers()

    @torch.inference_mode()  # The mode is a thread's own, and only this one may write to any kind of tensor.
    def _work(self, landing: torch.Tensor | None) -> None:
        lane = _Lane(landing)
        for copy, free, fail, arrived in iter(self._jobs.get, None):
            try:
                lane.make(copy, free)
            except Exception as error:  # noqa: BLE001 - raised by the thread that asked for the copy
                fail(error.with_traceback(None))  # Its frames hold the buffer.
            del copy
            arrived.set()


class _Lane:
    """One thread's buffer and streams. A copy has ended when `make` returns, so the next may reuse them."""

    def __init__(self, landing: torch.Tensor | None = None) -> None:
        self._buffer, self._landing = Buffer(), None if landing is None else Views(landing)
        self._device: torch.device | None = None
        self._streams: dict[torch.device, Any] = {}

    def make(self, copy: Copy, free: Any) -> None:
        target = copy.target
        stream = self._stream_on(target.device)
        staged = self._buffer.fill(copy.sources, copy.staged_dtype, target.shape)
        stream.wait_event(free)
        if self._landing is None or (target.dtype == staged.dtype and target.is_contiguous()):
            target.copy_(staged)
        else:  # The GPU casts and transposes, as it does for accelerate, and much faster than the CPU would.
            target.copy_(self._landing[staged.dtype, staged.shape].copy_(staged))
            stream.synchronize()

    def _stream_on(self, device: torch.device) -> Any:
        if device != self._device:
            if device not in self._streams:
                self._streams[device] = torch.cuda.Stream(device)
            torch.cuda.set_stream(self._streams[device])  # It sets this thread's device too.
            self._device = device
        return self._streams[device]
