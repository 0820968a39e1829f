"""A variable that cures a GPU dies with the shell that exported it, and a notebook never sees that shell."""

import os

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, caution, inform, warn_here
from hf_rocm_patches.hardware.launch import is_first_on_its_node
from hf_rocm_patches.hardware.storage import fixes_file
from hf_rocm_patches.patches.torch import TORCH
from hf_rocm_patches.patches.torch._cures import Cure, Variables, hip_starters
from hf_rocm_patches.patches.torch._news import is_news


def has_saved_fixes() -> bool:
    return os.path.lexists(fixes_file())


def choose_variables() -> Variables:
    if not has_saved_fixes():
        return {}
    from hf_rocm_patches.problems.common.saved_fixes import COSTLY, UnusableFileError, read_fixes, variables_to_set

    try:
        variables = variables_to_set(read_fixes())
    except UnusableFileError as error:
        caution(PATCH.id, f"{error}. `hf-rocm-patches doctor --undo-fix` removes it")
        return {}
    if variables:
        message = f"setting {' '.join(map('='.join, variables.items()))}, which `doctor --fix` has saved"
        is_worth_a_warning = variables.keys() & COSTLY and is_first_on_its_node() and is_news(message)
        (warn_here if is_worth_a_warning else inform)(PATCH.id, message)
    return variables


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
    wraps=dict.fromkeys(hip_starters(only_if=has_saved_fixes), SAVED.before_call),
)
