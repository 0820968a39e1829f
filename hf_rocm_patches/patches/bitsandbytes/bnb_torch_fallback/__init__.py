"""bitsandbytes launches kernels that its library lacks for this GPU, or that this HIP cannot unpack."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hf_rocm_patches.engine import ROCM, Binding, Carry, Evidence, Patch, Releases, Target, warn
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.bitsandbytes import BITSANDBYTES
from hf_rocm_patches.patches.bitsandbytes._library import is_unusable_somewhere, loaded_library
from hf_rocm_patches.patches.bitsandbytes.bnb_torch_fallback.native import NoKernel, guarded

ID = "bnb-torch-fallback"
_UNPACKS_EVERYTHING = (6, 3)
_COMPILED = (
    "_dequantize_4bit_compute",
    "_dequantize_blockwise_compute",
    "_optimizer_precondition_32bit",
    "_optimizer_update_32bit",
)


def get_cuda_specs(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Told that there is no GPU, bitsandbytes loads its CPU library in place of one that would crash this HIP."""
    specs = original(*args, **kwargs)
    loader = sys.modules.get("bitsandbytes.cextension")
    if not (specs and loader) or loaded_library() or specs.cuda_version_tuple >= _UNPACKS_EVERYTHING:
        return specs
    from hf_rocm_patches.hardware.offload_bundles import oldest_hip_for

    chosen = loader.get_cuda_bnb_library_path(specs)
    return None if specs.cuda_version_tuple < oldest_hip_for(chosen) else specs


def native_function(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return guarded(original(*args, **kwargs), argument(args, kwargs, 1, "name"))


def register_kernel(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    register = original(*args, **kwargs)
    if len(args) != 2 or kwargs or not is_unusable_somewhere():
        return register
    from hf_rocm_patches.patches.bitsandbytes.bnb_torch_fallback.operators import with_fallback

    return lambda kernel: register(with_fallback(*args, kernel=kernel))


def uncompiled(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Triton fails on most of these GPUs, some of it fatally, and bitsandbytes would try it again at every call."""
    from hf_rocm_patches.patches.bitsandbytes.bnb_torch_fallback.operators import is_falling_back

    return (getattr(original, "__wrapped__", original) if is_falling_back.get() else original)(*args, **kwargs)


def get_paged(original: Callable[..., Any], /, *shape: int, **options: Any) -> Any:
    """To torch, paged memory is the CPU's, so only bitsandbytes' own kernels can update it from the GPU."""
    try:
        with _made_current(options.get("device")):
            return original(*shape, **options)
    except NoKernel:
        warn(ID, "without bitsandbytes' kernels a paged optimizer keeps its state in the GPU's ordinary memory")
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=options.get("dtype", torch.float32), device=options.get("device", "cuda:0"))


def fill(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    tensor = argument(args, kwargs, 0, "A")
    try:
        with _made_current(getattr(tensor, "device", None)):
            return original(*args, **kwargs)
    except NoKernel:
        tensor.fill_(argument(args, kwargs, 1, "value"))


def _made_current(device: Any) -> AbstractContextManager[object]:
    """The library's functions are judged by the current GPU."""
    is_gpu = getattr(device, "type", None) == "cuda"
    return sys.modules["torch"].cuda.device(device) if is_gpu else nullcontext()


def _where_unusable(kind: type[Target], path: str, **options: bool) -> Target:
    return kind(f"bitsandbytes.{path}", only_if=is_unusable_somewhere, **options)


PATCH = Patch(
    id=ID,
    summary="Use bitsandbytes' torch implementations where its library cannot run on the GPU",
    library=BITSANDBYTES,
    releases=Releases(since="0.49.0", tested_through="0.51.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    wraps={
        Target("bitsandbytes.cuda_specs:get_cuda_specs", early=True): get_cuda_specs,
        Binding("bitsandbytes._ops:register_kernel", early=True): register_kernel,
        _where_unusable(Target, "cextension:BNBNativeLibrary.__getattr__", early=True): native_function,
        _where_unusable(Target, "cextension:ErrorHandlerMockBNBNativeLibrary.__getattr__", early=True): native_function,
        _where_unusable(Target, "functional:get_paged"): get_paged,
        _where_unusable(Target, "functional:fill"): fill,
        **{_where_unusable(Binding, f"backends.default.ops:{name}", optional=True): uncompiled for name in _COMPILED},
    },
    when="where bitsandbytes' library lacks the GPU's architecture, or does not load into torch's HIP",
    symptom=(
        "The first quantized layer or bitsandbytes optimizer ends the process, with a segmentation fault or "
        "`Error invalid device function`, although torch works."
    ),
    cause=(
        "Each of bitsandbytes' ROCm libraries has kernels for a fixed list of GPUs, and bitsandbytes does not check "
        "it. Without a library for torch's ROCm it also takes a newer one, whose compressed kernels HIP cannot unpack."
    ),
    upstream="https://github.com/unslothai/unsloth/issues/10273",
)
