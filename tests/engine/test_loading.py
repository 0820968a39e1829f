"""A job pays only for the libraries that it imports, and a broken declaration costs only its own patch."""

import json

import pytest

from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.checkout import copy_checkout
from tests.support.interpreters import run_cli, run_python

OURS = "import sys; print(*[name for name in sys.modules if name.startswith(('hf_rocm_patches', 'wrapt'))])"


def test_torch_alone_loads_no_engine_and_still_catches_a_typo():
    loaded = run_python(f"import torch; {OURS}", HF_ROCM_PATCHES_DISABLE="moe-grouped-mm").stdout
    assert len(loaded.split()) <= 12 and "wrapt" not in loaded and "registry" not in loaded
    result = run_python("import torch", HF_ROCM_PATCHES_DISABLE="moe-grouped-mm,fsdp2-lod")
    [warning] = [line for line in result.stderr.splitlines() if "hf_rocm_patches" in line]
    assert "did you mean 'fsdp2-load'?" in warning


def test_a_library_loads_its_own_declarations_alone():
    loaded = run_python(f"import accelerate; {OURS}", HF_ROCM_PATCHES_DISABLE="moe-grouped-mm").stdout.split()
    folders = {name.split(".")[2] for name in loaded if name.startswith("hf_rocm_patches.patches.")}
    assert {name for name in folders if not name.startswith("_")} - {"builtin"} == {"accelerate"}
    assert not [name for name in loaded if "reproduc" in name or ".testing" in name or ".carrying" in name]


def test_a_patch_from_another_package_is_picked_up_by_torch_alone(site):
    site.write("torch.py", "")
    run_python("import torch\nfrom toy.sub.core import work\nassert work() == 'fixed(stock)'", path=[site.folder])


@pytest.fixture
def broken(tmp_path):
    def with_text(file, text):
        checkout = copy_checkout(tmp_path / "checkout")
        (checkout / "hf_rocm_patches/patches" / file).write_text(text)
        return [checkout]

    return with_text


def failed_in(path, **variables):
    patches = json.loads(run_cli("status", "--json", path=path, check=False, **variables).stdout)["patches"]
    assert [patch["id"] for patch in patches] == [patch.id for patch in PATCHES]
    return {patch["id"]: patch["reason"] for patch in patches if patch["state"] == "failed"}


@pytest.mark.parametrize("text", ["raise RuntimeError('broken')", "def (", "", "raise SystemExit(3)", "PATCH = 1"])
def test_a_broken_declaration_fails_alone(broken, text):
    path = broken("accelerate/numa_affinity/__init__.py", text)
    assert list(failed_in(path)) == ["numa-affinity"]
    assert failed_in(path, HF_ROCM_PATCHES_DISABLE="numa-affinity") == {}
    for command in (["explain", "numa-affinity"], ["verify", "numa-affinity"], ["doctor"]):
        assert "Traceback" not in run_cli(*command, path=path, check=False).stderr


def test_in_a_job_it_costs_one_warning_from_any_rank(broken):
    path = broken("accelerate/numa_affinity/__init__.py", "import missing_module")
    code = "import accelerate, hf_rocm_patches; assert hf_rocm_patches.apply('fsdp2-load')[0].state == 'active'"
    [warning] = [line for line in run_python(code, path=path, RANK=2).stderr.splitlines() if "hf_rocm_patches" in line]
    assert "rank 2: could not load numa-affinity: ModuleNotFoundError" in warning


def test_a_broken_library_folder_fails_its_own_patches_alone(broken):
    failed = failed_in(broken("peft/__init__.py", "raise RuntimeError('broken')"))
    assert failed == {patch.id: "RuntimeError: broken" for patch in PATCHES if patch.subject.name == "peft"}


def test_it_reaches_a_name_that_torch_itself_imported(site):
    site.write("torch.py", "from toy.sub.core import work")
    run_python("import torch; assert torch.work() == 'fixed(stock)'", path=[site.folder])


def test_a_test_that_restores_sys_modules_leaves_one_engine(site):
    site.run("""
        from unittest import mock
        with mock.patch.dict(sys.modules):
            import toy.sub.core
        assert "hf_rocm_patches.engine" not in sys.modules
        assert status("fsdp2-load").state == "ready"
        from toy.sub.core import work
        assert work() == "fixed(stock)" and status().state == "active"
        hf_rocm_patches.revert()
        assert work() == "stock"
    """)
