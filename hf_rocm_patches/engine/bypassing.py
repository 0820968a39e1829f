"""Checks for the moment when a patch is about to act: that it drops nobody's code, and that nobody has dropped it."""

from hf_rocm_patches.engine.log import caution, say_here


def why_edited(patch_id: str) -> str | None:
    """Why the fix must not answer in place of the library's code, or None. It reads source files, and says nothing."""
    from hf_rocm_patches.engine.carrying.edits import first_edit
    from hf_rocm_patches.engine.registry import registry

    declared = registry().patches[patch_id]
    if registry().is_forced(declared):
        return None
    try:
        return first_edit(declared, registry().originals_of(declared))
    except Exception as error:  # noqa: BLE001 - in doubt, the library's own code runs
        return f"the source of {declared.subject.name} cannot be compared ({error})"


def may_bypass(patch_id: str) -> bool:
    """Whether the library's code is unedited, with a warning where it is not. Cheap enough for a forward pass."""
    from hf_rocm_patches.engine.registry import registry

    switch = registry().switch_of(patch_id)
    if switch.may_bypass is None:
        if why := why_edited(patch_id):
            caution(patch_id, f"{why}, so that code runs as it is, without the fix")
        switch.may_bypass = why is None
    return switch.may_bypass


# torch.compile then calls it while it traces. `torch.compiler.assume_constant_result` would import all of dynamo.
vars(may_bypass)["_dynamo_marked_constant"] = True


def is_turned_off(patch_id: str) -> bool:
    """Whether the user has disabled or reverted that patch. For one that carries its work into another library."""
    from hf_rocm_patches.engine.registry import registry

    return registry().is_turned_off(patch_id)


def warn_if_replaced(*patch_ids: str, unless: str | None = None) -> None:
    """For a place that the job passes when these patches are needed, even where their targets have been replaced.

    `unless` names a patch that mends the replacement.
    """
    from hf_rocm_patches.engine.registry import registry
    from hf_rocm_patches.engine.status import State

    if unless and registry().switch_of(unless).on:
        return
    for patch in map(registry().patches.__getitem__, patch_ids):
        if registry().status_of(patch).state is State.OVERRIDDEN:
            say_here(f"{patch.id} cannot act: {registry().replacement_of(patch)}. Without it: {patch.symptom}")
