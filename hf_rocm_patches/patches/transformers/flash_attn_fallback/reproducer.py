"""Which kernel transformers asks the Hub for, on a ROCm build without flash-attn. Nothing is downloaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hf_rocm_patches.engine import swapped
from hf_rocm_patches.testing import TORCH, BugReproduced, CannotRun, Reproducer, ensure_rocm_build, tiny_llama


@contextmanager
def hub_without_a_build() -> Iterator[list[str]]:
    """The kernels that are asked for. Each gets the answer that `kernels` gives where no build fits the system."""
    from transformers.integrations import hub_kernels

    asked = []

    def get_kernel(repository: str, *_: Any, **__: Any) -> NoReturn:
        asked.append(repository)
        raise FileNotFoundError(f"Cannot find a build variant for this system in {repository}")

    with swapped(hub_kernels, "get_kernel", get_kernel):
        yield asked


def run() -> str:
    ensure_rocm_build()
    from transformers.utils import is_flash_attn_2_available, is_kernels_available

    if is_flash_attn_2_available() or not is_kernels_available():
        raise CannotRun("transformers falls back only without flash-attn, and with a `kernels` that it can use")
    message = ""
    with hub_without_a_build() as asked:
        try:
            tiny_llama(attn_implementation="flash_attention_2")
        except ImportError as error:
            message = str(error)
    if asked[0] == "kernels-community/aiter-flash-attn":
        return f"transformers asks the Hub for {asked[0]}, which is made for ROCm"
    if "ROCm's flash-attn" not in message:
        raise BugReproduced(f"transformers asks the Hub for {asked[0]}, and does not say that it has no build for ROCm")
    return "the error names sdpa and ROCm's flash-attn"


REPRODUCER = Reproducer(run=run, requires=("kernels",), preload=TORCH, side_by_side=True)
