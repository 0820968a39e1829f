import ast
import graphlib

import pytest

from tests.support.interpreters import ROOT, run_python

PACKAGE = ROOT / "hf_rocm_patches"
SITECUSTOMIZE = PACKAGE / "startup/site/sitecustomize.py"
MAY_IMPORT = {
    "hardware": set(),
    "startup": {"explain", "engine", "hardware"},
    "_boot.py": {"startup", "engine"},
    "_api.py": {"startup", "engine", "hardware"},
    "__init__.py": {"_api"},
    "__main__.py": {"cli"},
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
    # `run` starts this file as Python starts the .pth file, from outside the package.
    paths = [path for path in PACKAGE.rglob("*.py") if path.is_relative_to(PACKAGE / part) and path != SITECUSTOMIZE]
    assert {name[0] for name in ours(*paths)} <= {part, *MAY_IMPORT[part]}
    assert "importlib_metadata" not in {name.partition(".")[0] for name in imported_names(*paths)}


def test_every_part_has_its_rule():
    assert {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")} == set(MAY_IMPORT)


def test_no_modules_import_each_other_in_a_circle():
    modules = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
    modules = {name[:-1] if name[-1] == "__init__" else name: path for name, path in modules.items()}

    def holder(name):
        return tuple(name) if tuple(name) in modules else holder(name[:-1])

    # A package that only hands on its modules' names is no part of a circle.
    fronts = {(), ("engine",), ("problems",)}
    imports = {name: set(map(holder, ours(path))) - fronts - {name} for name, path in modules.items()}
    graphlib.TopologicalSorter(imports).prepare()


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
