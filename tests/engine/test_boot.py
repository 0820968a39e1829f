import shutil

import pytest

from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import ROOT, run_python

OFF = ["0", "false", "OFF", " No\r"]


def test_the_watched_modules_are_torch_and_the_declared_libraries():
    watched = run_python("from hf_rocm_patches import _boot; print(*_boot.watched)").stdout.split()
    assert {"torch"} | {patch.subject.package.replace(".", "_") for patch in PATCHES} <= set(watched)


@pytest.mark.parametrize("switch", [None, "0", "1"])
def test_a_process_without_the_libraries_loads_only_the_trigger(switch):
    code = """
        import json, sys
        ours = sorted(name for name in sys.modules if name.startswith(("hf_rocm_patches", "wrapt", "packaging")))
        assert ours == ["hf_rocm_patches", "hf_rocm_patches._boot"], ours
    """
    run_python(code, HF_ROCM_PATCHES=switch)


def test_install_is_idempotent_and_the_start_file_names_it():
    run_python(f"""
        import pkgutil, sys
        from hf_rocm_patches import _boot
        pkgutil.resolve_name({(ROOT / "hf_rocm_patches.start").read_text().strip()!r})()
        _boot.install()
        assert sys.meta_path.count(_boot.Trigger) == 1
    """)


@pytest.mark.parametrize("value", OFF)
def test_the_variable_turns_activation_off_but_not_apply(site, value):
    code = """
        from toy.sub import core
        assert core.work() == "stock" and "wrapt" not in sys.modules
        assert status().state == "disabled" and "apply()" in status().reason
        hf_rocm_patches.apply()
        assert core.work() == "fixed(stock)"
    """
    site.run(code, HF_ROCM_PATCHES=value)


@pytest.mark.parametrize(("value", "off"), [("", False), ("1", False), ("true", False), *((it, True) for it in OFF)])
def test_the_trigger_is_installed_unless_the_variable_says_no(value, off):
    run_python(f"import sys; assert ('hf_rocm_patches' in str(sys.meta_path)) != {off}", HF_ROCM_PATCHES=value)


def test_a_script_can_set_the_variable_before_its_imports(site):
    site.run("""
        import os
        os.environ["HF_ROCM_PATCHES"] = "0"
        from toy.sub import core
        assert core.work() == "stock" and status().state == "disabled"
    """)


def test_looking_for_a_library_imports_nothing_and_keeps_its_loader_usable(site):
    site.write("toy/data.txt", "data")
    site.run("""
        import importlib.util, pkgutil
        from importlib.machinery import ModuleSpec, SourceFileLoader
        before = set(sys.modules)
        spec = importlib.util.find_spec("toy")
        assert set(sys.modules) == before and spec.loader.is_package("toy")
        assert isinstance(spec.loader, SourceFileLoader)
        assert pkgutil.get_data("toy", "data.txt") == b"data"
        import toy
        assert type(toy.__loader__) is type(toy.__spec__.loader) is SourceFileLoader
        assert type(toy.__spec__) is ModuleSpec
        for name in ("accelerate", "toy.sub", "toy.sub.core"):  # Now the engine watches these.
            assert isinstance(importlib.util.find_spec(name).loader, SourceFileLoader)
    """)


def test_the_finder_stays_in_place_and_the_next_one_is_still_asked(site):
    site.run("""
        asked = []
        class Next:
            def find_spec(name, path=None, target=None):
                asked.append(name)
        sys.meta_path.insert(sys.meta_path.index(_boot.Trigger) + 1, Next)
        import toy
        assert "toy" in asked and _boot.Trigger in sys.meta_path
        assert _boot.Trigger.find_spec("torch") is None
    """)


@pytest.mark.parametrize("broken", ["packaging", "wrapt"])
def test_a_broken_requirement_of_ours_costs_a_warning(site, broken):
    site.write(f"{broken}.py", "raise ImportError('broken')")
    result = site.run("from toy.sub import core; assert core.work() == 'stock'")
    assert result.stderr.count("hf_rocm_patches could not start") == 1 and "Traceback" not in result.stderr


def test_the_garbage_collector_is_never_paused():
    run_python("""
        import gc, sys
        paused = []
        sys.addaudithook(lambda event, details: event != "import" or gc.isenabled() or paused.append(details[0]))
        import transformers
        assert "hf_rocm_patches.engine.registry" in sys.modules and paused == []
    """)


@pytest.mark.parametrize(("switch", "result"), [("1", "fixed(stock)"), ("0", "stock")])
def test_a_zipped_copy_starts_in_silence(site, tmp_path, switch, result):
    archive = shutil.make_archive(tmp_path / "zipped", "zip", ROOT, "hf_rocm_patches")
    site.write("torch.py", "")
    code = f"""
        import hf_rocm_patches, torch, toy.sub.core
        from hf_rocm_patches.engine.carrying.fingerprints import read_fingerprints
        from hf_rocm_patches.patches.builtin import PATCHES
        assert hf_rocm_patches.__file__.startswith({archive!r}) and read_fingerprints(PATCHES.patch("fsdp2-load")).code
        print(toy.sub.core.work())
    """
    ran = run_python(code, path=[archive, site.folder], HF_ROCM_PATCHES=switch)
    assert (ran.stdout, ran.stderr) == (f"{result}\n", "")


def test_an_error_in_the_library_reaches_the_user_and_a_second_import_is_patched(site):
    site.write("toy/__init__.py", "import os, trigger\nif not os.environ.get('READY'): raise ImportError('not yet')")
    site.write("trigger.py", "")
    site.run("""
        import os
        _boot.watched.add("trigger")
        try:
            import toy
        except ImportError as error:
            os.environ["READY"] = str(error)
        assert os.environ["READY"] == "not yet"
        from toy.sub import core
        assert core.work() == "fixed(stock)"
    """)
