"""Native functions that raise where they would crash."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.patches.bitsandbytes._library import loaded_library, why_unusable

REMEDY = "A newer bitsandbytes or torch may have the kernels, and bitsandbytes built from source for this GPU does"
# These only call HIP or rocBLAS. So does cget_managed_ptr, but its memory is of no use without kernels.
_WITHOUT_KERNELS = {"get_context", "get_cusparse", "cprefetch", "cigemm", "cbatched_igemm"}


class NoKernel(NotImplementedError):
    def __init__(self, why: str, function: str) -> None:
        super().__init__(why, function)
        self.why, self.function = why, function

    def __str__(self) -> str:
        return (
            f"hf_rocm_patches: bitsandbytes {self.why}, and no torch implementation for this call of {self.function}. "
            f"{REMEDY}. Until then, load the model with transformers and peft, and use one of torch's optimizers"
        )


def guarded(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    if name.startswith("_") or "cpu" in name or (name in _WITHOUT_KERNELS and loaded_library().compiled_with_cuda):
        return function
    return _Guarded(function, name)


class _Guarded:
    """Attributes, such as ctypes' `argtypes`, are the function's: it may still run on another GPU."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        vars(self).update(_function=function, _name=name)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), attribute)

    def __setattr__(self, attribute: str, value: object) -> None:
        setattr(self._function, attribute, value)

    def __call__(self, *args: object) -> Any:
        if why := why_unusable():
            raise NoKernel(why, self._name)
        return self._function(*args)
