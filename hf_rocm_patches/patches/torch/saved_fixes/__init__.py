"""A variable that cures a GPU dies with the shell that exported it, and a notebook never sees that shell."""

import os
import sys
from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, Target, caution, inform, warn_here
from hf_rocm_patches.hardware.launch import is_first_on_its_node
from hf_rocm_patches.hardware.storage import fixes_file
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._cures import Cure, Variables, hip_starters, is_traced, torch_has_started
from hf_rocm_patches.patches.torch._news import is_news

_PREFER_HIPBLASLT = "TORCH_BLAS_PREFER_HIPBLASLT"
_given: set[str] = set()
_blas_is_settled = False


def has_saved_fixes() -> bool:
    return os.path.lexists(fixes_file())


def choose_variables() -> Variables:
    if not has_saved_fixes():
        return {}
    from hf_rocm_patches.problems.common.saved_fixes import COSTLY, UnusableFileError, read_fixes, variables_to_set

    try:
        variables = variables_to_set(read_fixes())
    except UnusableFileError as error:
        if is_news(str(error)):
            caution(PATCH.id, f"{error}. `hf-rocm-patches doctor --undo-fix` removes it")
        return {}
    if variables:
        _given.update(variables)
        message = f"setting {' '.join(map('='.join, variables.items()))}, which `doctor --fix` has saved"
        is_worth_a_warning = variables.keys() & COSTLY and is_first_on_its_node() and is_news(message)
        (warn_here if is_worth_a_warning else inform)(PATCH.id, message)
    return variables


def settle_blas() -> None:
    """torch read that variable during its import, before it was set. The call that does the same starts HIP."""
    global _blas_is_settled
    if not is_traced() and not _blas_is_settled:
        _blas_is_settled = True
        is_saved = _PREFER_HIPBLASLT in _given and os.environ.get(_PREFER_HIPBLASLT) == "0"
        if is_saved and "TORCH_BLAS_PREFER_CUBLASLT" not in os.environ:  # The user's, under its other name.
            sys.modules["torch"].backends.cuda.preferred_blas_library("cublas")


def start_with_fixes(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = SAVED.before_call(original, *args, **kwargs)
    if not is_traced() and torch_has_started():
        settle_blas()
    return result


def choose_blas(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The script's own choice comes after ours, and so wins."""
    SAVED.decide()
    settle_blas()
    return original(*args, **kwargs)


SAVED = Cure(choose_variables)
PATCH = Patch(
    id="saved-fixes",
    summary="Set the variables that `doctor --fix` has saved",
    library=TORCH,
    releases=Releases(since="2.4.0", tested_through="2.16.0"),
    carry=Carry.GUARD,
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    could_act=has_saved_fixes,
    when="after `doctor --fix`, while the GPUs' architectures and the build of torch are the same",
    symptom="A variable cures a failure, which is back in the next shell, batch job or notebook.",
    cause="An `export` lasts only as long as its shell, and ROCm has no file of settings.",
    upstream="https://rocm.docs.amd.com/en/latest/reference/env-variables.html",
    on_import=SAVED.decide,
    on_revert=SAVED.withdraw,
    wraps={
        **dict.fromkeys(hip_starters(only_if=has_saved_fixes), start_with_fixes),
        Target("torch._C:_set_blas_preferred_backend", optional=True, only_if=has_saved_fixes): choose_blas,
    },
)
