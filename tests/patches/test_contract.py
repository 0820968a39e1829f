"""What every built-in patch must keep to. tests/test_reproducers.py adds that it leaves the user's objects alone."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import traceback
from pathlib import Path

from packaging.version import Version

import hf_rocm_patches
from hf_rocm_patches.engine import ROCM, Binding, Carry, Entry, Modules, why_edited
from hf_rocm_patches.engine.carrying.fingerprints import fingerprints_in, read_fingerprints, read_published
from hf_rocm_patches.engine.carrying.rules import why_not_carried
from hf_rocm_patches.engine.declaration import Unloadable
from hf_rocm_patches.engine.folders import folder_name
from hf_rocm_patches.engine.wrapping.aliases import find_aliases
from hf_rocm_patches.patches.builtin import PATCHES
from hf_rocm_patches.testing import CannotRun
from hf_rocm_patches.verification.runner import reproducer_of
from tests.support.fix_paths import can_skip_its_original
from tests.support.interpreters import ROOT, interpreter, run_python
from tests.support.looks import assert_looks_like, functions_of, pickles_of
from tests.support.pinned import WITH_A_FIX, each, newest_mended
from tools.matrix.declarations import folder_of, needs_fingerprints, source_of
from tools.matrix.trials import requirements_for

WRAPPING = [patch for patch in WITH_A_FIX if patch.fixes]
# These libraries cannot be imported without a GPU.
SET_UP_FIRST = {"unsloth": ("tests.support.unsloth_session:import_on_gfx1153",)}
SKIPS_WITHOUT_BYPASSING = {
    "accelerate-dtensor-no-distributed": "only a function that it has called, and seen fail",
    "transformers-dtensor-no-distributed": "only a function that it has called, and seen fail",
    "bnb-torch-fallback": "only torch.compile: the library's function inside it runs, edited or not",
}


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


@each(WRAPPING)
def test_a_fix_that_can_answer_without_its_original_declares_that_it_bypasses(patch):
    skipping = [str(it) for it, fix in patch.fixes.items() if type(it) is not Modules and can_skip_its_original(fix)]
    if patch.id in SKIPS_WITHOUT_BYPASSING:
        assert skipping and not patch.bypasses, "it needs no exemption"
    else:
        assert patch.bypasses or not skipping, "call the original on every path, or set bypasses and ask may_bypass"


def place_of(target):
    """What holds the target and its name there, or None for an optional one that this release lacks."""
    *path, name = [*target.name.split("."), *([target.key] if isinstance(target, Entry) else [])]
    with contextlib.suppress(ModuleNotFoundError, AttributeError):
        owner = functools.reduce(getattr, path, importlib.import_module(target.module))
        if name in owner if isinstance(target, Entry) else hasattr(owner, name):
            return owner, name
    assert target.optional, f"{target} does not exist"
    return None


def function_at(target):
    owner, name = place_of(target)
    found = owner[name] if isinstance(target, Entry) else getattr(owner, name)
    return getattr(found, "fget", None) or getattr(found, "func", found)


def targets_of(patch):
    import torch

    vars(torch._C).setdefault("_cuda_getCurrentRawStream", None)  # bitsandbytes' GPU back end looks it up.
    return [target for target in patch.fixes if type(target) is not Modules and target.is_needed() and place_of(target)]


def apply_revert_apply(patch_id):
    import torch

    patch = PATCHES.patch(patch_id)
    stock = {target: function_at(target) for target in targets_of(patch)}
    pickles = {target: pickles_of(function) for target, function in stock.items()}
    hip_starts = []
    for name in ("is_available", "device_count", "current_device", "get_device_properties", "init", "_lazy_init"):
        setattr(torch.cuda, name, lambda *_, name=name: hip_starts.append(name))
    loaded, variables = set(sys.modules), dict(os.environ)
    everything = functions_of(patch.subject.package) if patch.on_import else {}  # It may replace any by itself.
    is_reached = patch.on_import or any(target.module in loaded for target in patch.fixes)  # A module may need Triton.
    on = "active" if is_reached else "ready"

    for step, state in [("apply", on), ("revert", "disabled"), ("apply", on), ("apply", on)]:
        [status] = getattr(hf_rocm_patches, step)(patch_id)
        assert status.state == state, status.reason
        assert step == "apply" or not patch.on_revert or dict(os.environ) == variables
        for target, original in stock.items():
            function = function_at(target)
            assert function is not original and function.__wrapped__ is getattr(original, "__func__", original), target
            assert_looks_like(original, function, target, is_renamed=isinstance(target, Binding))
            now = pickles_of(function)  # Stock's may name us too: code that is saved by value has an overlay's path.
            assert all(now.get(name) in (was, "itself") for name, was in pickles[target].items()), (target, now)
    for name, function in functions_of(patch.subject.package).items() if everything else ():
        if everything.get(name, function) is not function:
            assert_looks_like(everything[name], function, name)
            assert "needs this package" not in pickles_of(function).values(), name

    imported = {name.partition(".")[0] for name in set(sys.modules) - loaded} - set(sys.stdlib_module_names)
    assert stock or patch.on_import or not any(type(it) is not Modules and it.is_needed() for it in patch.fixes)
    assert hip_starts == [] and imported <= {"hf_rocm_patches", "wrapt", "packaging"}


def suits_the_installed_torch(patch):
    return patch.subject.name == "torch" and not patch.releases.fixed_in


def with_the_library_of(patch, rocm_torch):
    """On a pinned release, with no patch on yet."""
    library = patch.subject
    preload = (*SET_UP_FIRST.get(library.name, ()), "torch", library.package)
    releases = [] if suits_the_installed_torch(patch) else requirements_for(patch, newest_mended(patch))
    return interpreter(*releases, "dill", preload=preload, path=[rocm_torch], HF_ROCM_PATCHES=0)


def on_their_releases(patches):
    """In an order that lets them share interpreters."""
    ordered = sorted(patches, key=lambda patch: (patch.subject.name, patch.releases.fixed_in or ""))
    return each(ordered, installed=True, never_slow=[patch.id for patch in patches if suits_the_installed_torch(patch)])


@on_their_releases(WITH_A_FIX)
def test_on_a_pinned_release_it_applies_reverts_and_keeps_its_targets_looks(patch, rocm_torch):
    python = with_the_library_of(patch, rocm_torch)
    python.call(apply_revert_apply, patch.id)
    if patch.bypasses:
        stock, patched = (python.call(edited_targets_that_run, patch.id, is_on) for is_on in (False, True))
        assert stock is None or (stock and stock <= patched), "an edited function was dropped"


def edited_targets_that_run(patch_id, is_on):
    """In the patch's reproducer, on any rank, where a site has put its own function in the place of each target."""
    patch, folder = PATCHES.patch(patch_id), Path.cwd()
    reproducer = reproducer_of(patch)

    def edit(target):
        (owner, name), stock = place_of(target), function_at(target)

        @functools.wraps(stock)
        def edited(*args, **kwargs):
            (folder / f"{target}.ran").touch()
            return stock(*args, **kwargs)

        if isinstance(target, Entry):
            owner[name] = edited
        elif inspect.getattr_static(owner, name) is stock:  # Not a property.
            setattr(owner, name, edited)
            for namespace, alias in find_aliases(stock, patch.subject.package, late=False):
                namespace[alias] = edited

    for target in targets_of(patch):
        edit(target)
    for other in [*reproducer.alongside, *[patch_id] * is_on]:
        hf_rocm_patches.apply(other)
    assert not is_on or why_edited(patch.id)
    try:
        reproducer.run()
    except CannotRun:  # It has to import the library itself.
        return None
    except Exception:  # noqa: BLE001 - the bug is back
        traceback.print_exc()
    return {path.stem for path in folder.glob("*.ran")}
