"""Rank 0's work before a message can leave: reading the sources, and copying them to the device that sends."""

import contextlib
import functools
import threading
import traceback
from collections.abc import Iterator, Sequence

import torch

from hf_rocm_patches.patches._staging import upload
from hf_rocm_patches.patches._staging.copies import Copy
from hf_rocm_patches.patches._staging.cpus import share_of_cpus
from hf_rocm_patches.patches.accelerate._fsdp2.parcels import Parcel
from hf_rocm_patches.patches.accelerate._fsdp2.uncast import upcasts

COPY_WORTH_A_THREAD_BYTES = 256 << 10


class Stager:
    """It keeps an error for later, and then copies nothing: the other ranks wait for messages, of any content."""

    def __init__(self, device: torch.device, total_bytes: int) -> None:
        self._device, self._total_bytes = device, total_bytes
        self._errors: list[Exception] = []

    def read(self, parcel: Parcel) -> torch.Tensor:
        with self._keeping_errors():
            source = parcel.read()
            return source if parcel.shape else source.reshape(1)
        return torch.empty(1, dtype=parcel.dtype, device="cpu").expand(parcel.shape or 1)

    def start(self, copies: Sequence[Copy]) -> list[threading.Event]:
        """Make the copies. Those that threads make are complete once the events are set."""
        with self._keeping_errors():
            threaded = []
            for copy in () if self._errors else copies:
                source, is_upcast = copy.sources[0], upcasts(copy.sources[0], copy.target.dtype)
                if source.is_cpu and copy.staged_bytes >= COPY_WORTH_A_THREAD_BYTES and self._uploader:
                    # Only from bf16 does a GPU keep every bit of a NaN.
                    threaded.append(copy._replace(casts_on_host=is_upcast and source.dtype != torch.bfloat16))
                else:
                    copy._replace(casts_on_host=is_upcast).make()
            if threaded and self._uploader:
                return self._uploader.start(threaded, self._keep)
        return []

    def close(self) -> None:
        if uploader := vars(self).get("_uploader"):
            uploader.close()

    def raise_error(self) -> None:
        if self._errors:
            raise self._errors[0]

    @functools.cached_property
    def _uploader(self) -> upload.Uploader | None:
        if self._device.type != upload.UPLOADS_TO:
            return None
        cpus = share_of_cpus(ranks_if_unknown=min(torch.distributed.get_world_size(), torch.cuda.device_count()))
        threads = upload.useful_threads(self._total_bytes, cpus)
        with contextlib.suppress(RuntimeError):  # Copies on this thread are only slower.
            return upload.Uploader(threads, reshapes_on=self._device) if threads else None
        return None

    @contextlib.contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - raised on every rank, once they are in step
            self._keep(error)

    def _keep(self, error: Exception) -> None:
        traceback.clear_frames(error.__traceback__)  # They hold buffers.
        self._errors.append(error)
