import ast

import pytest

from tests.support.interpreters import ROOT, run_python

PACKAGE = ROOT / "hf_rocm_patches"
MAY_IMPORT = {
    "hardware": set(),
    "engine": {"hardware"},
    "patches": {"problems", "engine", "hardware", "testing"},
    "testing": {"engine", "hardware", "processes"},
    "verification": {"engine", "hardware", "processes", "testing"},
    "processes": set(),
    "problems": {"hardware"},
    "doctor": {"problems", "processes", "engine", "hardware", "__version__"},
    "explain": {"problems", "engine", "hardware"},
    "cli": {"doctor", "explain", "problems", "verification", "testing", "engine", "hardware", "__version__"},
}


def imported_names(*paths):
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def ours(*paths):
    return [name.split(".")[1:] for name in imported_names(*paths) if name.startswith("hf_rocm_patches.")]


def is_for_reproducers(name):
    return name == "testing" or "reproduc" in name


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    paths = list((PACKAGE / part).rglob("*.py"))
    assert {name[0] for name in ours(*paths)} <= {part, *MAY_IMPORT[part]}
    assert "importlib_metadata" not in {name.partition(".")[0] for name in imported_names(*paths)}


def test_no_fix_imports_a_reproducer():
    paths = [path for path in (PACKAGE / "patches").rglob("*.py") if not is_for_reproducers(path.name)]
    assert [path for path in paths for name in ours(path) if any(map(is_for_reproducers, name))] == []


def test_no_patch_reaches_into_the_folder_of_another():
    folders = [folder for folder in PACKAGE.glob("patches/[a-z]*/[a-z]*") if folder.is_dir()]
    intruders = [
        (path, folder)
        for path in (PACKAGE / "patches").rglob("*.py")
        for folder in (PACKAGE.joinpath(*name[:3]) for name in ours(path))
        if folder in folders and folder not in path.parents
    ]
    assert folders and intruders == []


def test_the_imports_for_authors_of_patches_work():
    run_python("""
        from hf_rocm_patches.engine import (
            ANY_BUILD, ROCM, Binding, Entry, Evidence, Library, Needs, Patch, PatchStatus, Releases, State, Target,
            inform, swapped, warn,
        )
        from hf_rocm_patches.hardware import (
            ABILITIES, ARCHITECTURES, Architecture, Fp8, Gpu, TorchBuild, architecture_named, current_architecture,
            device_architecture, gpu_of_rank, hip_has_started, is_amdsmi_available, is_cdna, is_rdna,
            is_rocm_available, locality_of, torch_build, visible_gpus,
        )
        from hf_rocm_patches.testing import (
            BugReproduced, CannotRun, Reproducer, bug_raises, ensure_rocm_build, fake_gpu, fake_rocm_build, fake_sysfs,
            real_amd_gpu, simulated,
        )
    """)
