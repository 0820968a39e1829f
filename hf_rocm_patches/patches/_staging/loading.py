"""Taking over the `Tensor.to` calls with which a library's loader brings weights to a GPU. All its code still runs."""

import contextlib
import math
import re
import threading
from collections.abc import Iterator
from typing import Any

import torch

from hf_rocm_patches.engine import inform
from hf_rocm_patches.patches._staging import upload
from hf_rocm_patches.patches._staging.copies import CHUNK_BYTES, Copy, is_plain
from hf_rocm_patches.patches._staging.cpus import share_of_cpus

SMALLEST_STAGED_BYTES = 1 << 20  # HIP takes smaller copies through a buffer of its own.


class _Loads:
    """All the loads under way share one uploader, which bounds the pinned memory. The last to end closes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = self._threads = 0
        self._uploader: upload.Uploader | None = None

    def __bool__(self) -> bool:
        return self._count > 0

    def join(self, threads: int = 0) -> None:
        with self._lock:
            self._threads = max(threads, self._threads)
            self._count += 1

    def leave(self) -> None:
        with self._lock:
            self._count -= 1
            if not self._count:
                uploader, self._uploader, self._threads = self._uploader, None, 0
                if uploader:
                    uploader.close()

    def uploader(self, patch_id: str, device: torch.device) -> upload.Uploader | None:
        """Started by the first copy, so that a load on the CPU starts nothing."""
        with self._lock:
            if self._uploader is None and self._threads:
                torch.empty(1, device=device)  # Pinning needs a started GPU, and would start the first.
                with contextlib.suppress(RuntimeError):
                    self._uploader = upload.Uploader(self._threads)
                    inform(patch_id, "weights go to the GPU through small buffers, not straight from the file")
            return self._uploader


_loads = _Loads()


@contextlib.contextmanager
def loading(state_dict: object) -> Iterator[None]:
    """Around a load. Where it is large enough to gain, `staged_copies` acts inside, on any thread."""
    size = sum(map(_size_of, state_dict.values())) if isinstance(state_dict, dict) else 0
    with contextlib.ExitStack() as stack:
        if threads := upload.useful_threads(size, share_of_cpus(ranks_if_unknown=1)):
            _loads.join(threads)
            stack.callback(_loads.leave)
        yield


def staged_copies(patch_id: str, of: object = None) -> contextlib.AbstractContextManager[Any]:
    """Around the code that calls `Tensor.to`, on its own thread. `of` is its one source, where that is known."""
    is_worthwhile = _loads and (of is None or _size_of(of) >= SMALLEST_STAGED_BYTES)
    return _StagedCopies(patch_id) if is_worthwhile else contextlib.nullcontext()


class _StagedCopies(torch.overrides.TorchFunctionMode):
    def __init__(self, patch_id: str) -> None:
        super().__init__()
        self._patch_id = patch_id

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.Tensor.to and (form := _form_on_gpu(args[0], args[1:], kwargs)):
            _loads.join()  # transformers does not wait for its threads when a load fails.
            try:
                if uploader := _loads.uploader(self._patch_id, form[0]):
                    return _upload(uploader, args[0], *form)
            finally:
                _loads.leave()
        return function(*args, **kwargs)


def _form_on_gpu(source: torch.Tensor, args: Any, kwargs: Any) -> tuple[torch.device, torch.dtype] | None:
    """The device and dtype of `source.to(...)`, if that is a large, plain copy from the host to a GPU."""
    if type(source) is not torch.Tensor or not source.is_cpu or source.layout != torch.strided:
        return None
    if source.is_quantized or source.is_nested or source.requires_grad or not is_plain(source):
        return None
    try:
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)  # As Module.to reads them.
    except (RuntimeError, TypeError):
        return None
    if device is None or device.type != upload.UPLOADS_TO or source.nbytes < SMALLEST_STAGED_BYTES:
        return None
    # torch casts on the host for a blocking copy, as we do. For another, that depends on its release.
    if memory_format is not None or (non_blocking and dtype not in (None, source.dtype)):
        return None
    return device, dtype or source.dtype


def _upload(uploader: upload.Uploader, source: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    if source.numel() * dtype.itemsize <= CHUNK_BYTES:
        return uploader.copy_here(source, device, dtype)
    target, errors = torch.empty_like(source, device=device, dtype=dtype), list[Exception]()
    copy = Copy(target.view(-1), [source.view(-1)], casts_on_host=True)
    for arrived in reversed(uploader.start([copy], errors.append)):  # The last is usually set last.
        arrived.wait()
    if errors:
        raise errors[0]
    return target


def _size_of(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if type(value).__name__ != "PySafeSlice":
        return 0
    bits = re.search(r"\d+", value.get_dtype())  # Such as BF16, F8_E4M3 or BOOL.
    return math.prod(value.get_shape()) * int(bits[0] if bits else 8) // 8
