"""What every built-in patch must keep to."""

import importlib
import inspect
import pickle
import sys
from pathlib import Path

from packaging.version import Version

import hf_rocm_patches
from hf_rocm_patches.engine import ROCM, Carry, Entry, Modules
from hf_rocm_patches.engine.carrying.fingerprints import fingerprints_in, read_fingerprints, read_published
from hf_rocm_patches.engine.carrying.rules import why_not_carried
from hf_rocm_patches.engine.declaration import Unloadable
from hf_rocm_patches.engine.folders import folder_name
from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import ROOT, interpreter, run_python
from tests.support.pinned import WITH_A_FIX, each, newest_mended
from tools.matrix.declarations import folder_of, needs_fingerprints, source_of
from tools.matrix.trials import requirements_for

WRAPPING = [patch for patch in WITH_A_FIX if patch.fixes]
# These libraries cannot be imported without a GPU.
SET_UP_FIRST = {"unsloth": ("tests.support.unsloth_session:import_on_gfx1153",)}


@each(PATCHES)
def test_it_loads_from_the_folder_named_by_its_library_and_id(patch):
    assert not isinstance(patch, Unloadable), patch.cause
    folder = ROOT / "hf_rocm_patches/patches" / folder_name(patch.subject.package) / folder_name(patch.id)
    assert folder_of(patch) == folder and patch.subject.package in PATCHES.packages
    assert (folder / "reproducer.py").exists() or patch.is_obsolete
    assert patch.subject.package != "torch" or patch.needs is ROCM, "other builds never load it"
    unfinished = [*folder.glob("*.py"), ROOT / "patches" / f"{patch.id}.md"]
    assert [path.name for path in unfinished if "TODO" in path.read_text()] == []


def test_no_id_is_used_twice():
    folders = [path.parent.name for path in ROOT.glob("hf_rocm_patches/patches/[a-z]*/[a-z]*/__init__.py")]
    assert sorted(folders) == sorted(folder_name(patch.id) for patch in PATCHES)


def test_declarations_and_reproducers_import_nothing_heavy_and_start_no_hip(rocm_torch):
    code = """
        import sys
        from hf_rocm_patches.patches.builtin import PATCHES

        def others():
            return {name.partition(".")[0] for name in set(sys.modules) - at_start} - set(sys.stdlib_module_names)

        at_start = set(sys.modules)
        assert {type(patch.could_act()) for patch in PATCHES if patch.could_act} == {bool}
        assert others() <= {"hf_rocm_patches", "packaging"}, others()
        for patch in PATCHES:
            __import__(patch.reproducer or "sys")
        assert not others() & {"torch", "numpy", *(patch.subject.package for patch in PATCHES)}, others()
    """
    run_python(code, path=[rocm_torch])


@each([patch for patch in WRAPPING if patch.releases.tested_through and patch.carry is not Carry.NEVER])
def test_its_fingerprints_are_current_and_an_unchanged_library_would_carry_it(patch):
    tested = Version(patch.releases.tested_through)
    source = source_of(patch.subject, tested)
    found = fingerprints_in(source, patch)
    if needs_fingerprints(patch):
        assert read_fingerprints(patch) == found, f"run python -m tools.matrix fingerprint {patch.id}"
    assert why_not_carried(patch, tested, found, Version(f"{tested.major}.{tested.minor + 1}"), source) is None


@each([patch for patch in WRAPPING if patch.bypasses])
def test_one_that_bypasses_knows_its_last_release_for_unedited(patch):
    found, published = fingerprints_in(source_of(patch.subject, newest_mended(patch)), patch), read_published(patch)
    assert all(code in published[name] for name, code in found.code.items()), "run python -m tools.matrix fingerprint"


@each([patch for patch in PATCHES if not (needs_fingerprints(patch) or patch.bypasses)])
def test_no_fingerprints_are_left_over(patch):
    assert not Path(patch.fingerprints).exists(), f"run python -m tools.matrix fingerprint {patch.id}"


def function_at(target):
    try:
        found = importlib.import_module(target.module)
        for name in target.name.split("."):
            found = getattr(found, name)
    except (ModuleNotFoundError, AttributeError):
        assert target.optional, f"{target} does not exist"
        return None
    found = found[target.key] if isinstance(target, Entry) else found
    return getattr(found, "fget", None) or getattr(found, "func", found)


def appearance(function):
    """Its signature, and whether pickle can send it."""
    try:
        signature = str(inspect.signature(function))
    except ValueError:
        signature = None
    try:
        return signature, pickle.loads(pickle.dumps(function)) == function
    except (pickle.PicklingError, AttributeError, TypeError):
        return signature, False


def apply_revert_apply(patch_id):
    import torch

    vars(torch._C).setdefault("_cuda_getCurrentRawStream", None)  # bitsandbytes' GPU back end looks it up.
    patch = PATCHES.patch(patch_id)
    functions = [target for target in patch.fixes if not isinstance(target, Modules) and target.is_needed()]
    stock = {target: function for target in functions if (function := function_at(target))}
    looks = {target: appearance(function) for target, function in stock.items()}
    hip_starts = []
    for name in ("is_available", "device_count", "current_device", "get_device_properties", "init", "_lazy_init"):
        setattr(torch.cuda, name, lambda *_, name=name: hip_starts.append(name))
    loaded = set(sys.modules)
    on = "active" if any(target.module in loaded for target in patch.fixes) else "ready"  # A module may need Triton.

    for step, state in [("apply", on), ("revert", "disabled"), ("apply", on), ("apply", on)]:
        [status] = getattr(hf_rocm_patches, step)(patch_id)
        assert status.state == state, status.reason
        for target, original in stock.items():
            function = function_at(target)
            assert function is not original and function.__wrapped__ is getattr(original, "__func__", original), target
            signature, pickles = appearance(function)
            assert signature == looks[target][0] and pickles >= looks[target][1], target

    imported = {name.partition(".")[0] for name in set(sys.modules) - loaded} - set(sys.stdlib_module_names)
    assert stock or any(isinstance(target, Modules) for target in patch.fixes)
    assert hip_starts == [] and imported <= {"hf_rocm_patches", "wrapt", "packaging"}


@each(sorted(WRAPPING, key=lambda patch: (patch.subject.name, patch.releases.fixed_in or "")), installed=True)
def test_on_a_pinned_release_it_applies_reverts_and_keeps_its_targets_looks(patch, rocm_torch):
    library = patch.subject
    preload = (*SET_UP_FIRST.get(library.name, ()), "torch", library.package)
    releases = requirements_for(patch, newest_mended(patch), for_reproducer=False)
    interpreter(*releases, preload=preload, path=[rocm_torch], HF_ROCM_PATCHES=0).call(apply_revert_apply, patch.id)
