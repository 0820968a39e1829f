import sys

import pytest

WRAPT_RELEASES = ["wrapt==1.17.3", "wrapt"]

# One thread is inside toy/__init__.py when the other starts to import toy.sub, and then imports something itself.
SLOW_INIT = """
    import __main__, time
    import trigger
    __main__.inside.set()
    time.sleep(0.3)
    import colorsys
"""
TWO_THREADS = """
        import importlib, os, threading
        inside = threading.Event()
        first = threading.Thread(target=lambda: importlib.import_module("toy"), daemon=True)
        second = threading.Thread(target=lambda: (inside.wait(), importlib.import_module("toy.sub")), daemon=True)
        first.start(), second.start()
        first.join(PATIENCE)
        if first.is_alive():
            print("deadlock", flush=True)
            os._exit(0)
        second.join()
        from toy.sub import core
        print(core.work())
"""


@pytest.fixture
def slow_site(site):
    site.write("toy/__init__.py", SLOW_INIT)
    site.write("trigger.py", "")
    return site


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the deadlock is known on Python 3.10 to 3.13")
def test_the_scenario_deadlocks_with_a_plain_hook_on_the_submodule(slow_site):
    code = "\n        import wrapt; wrapt.register_post_import_hook(id, 'toy.sub'); PATIENCE = 2" + TWO_THREADS
    assert slow_site.run(code, HF_ROCM_PATCHES=0).stdout == "deadlock\n"


@pytest.mark.parametrize("wrapt", WRAPT_RELEASES)
@pytest.mark.parametrize("start", ["hf_rocm_patches.apply()", "_boot.watched.add('trigger')"])
def test_two_importing_threads_do_not_deadlock(slow_site, wrapt, start):
    assert slow_site.run(f"\n        {start}; PATIENCE = 60{TWO_THREADS}", wrapt).stdout == "fixed(stock)\n"


@pytest.mark.parametrize("wrapt", WRAPT_RELEASES)
@pytest.mark.parametrize("namespace", ["toy", "toy/sub"])
def test_namespace_packages_are_skipped(site, wrapt, namespace):
    (site.folder / namespace / "__init__.py").unlink()
    site.run("hf_rocm_patches.apply()\nfrom toy.sub.core import work\nassert work() == 'fixed(stock)'", wrapt)


STAND_INS = """
import sys
class Object:
    def __init__(self, real): vars(self).update(vars(real))
class WithoutSpec(type(sys)):
    def __init__(self, real): vars(self).update(vars(real), __spec__=None)
"""


@pytest.mark.parametrize("file", ["toy/__init__.py", "toy/sub/__init__.py", "toy/sub/core.py"])
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("helper.Object", "status(); import toy.sub.core"),
        ("helper.WithoutSpec", "status(); import toy.sub.core"),
        ("toy.helper.WithoutSpec", "import toy.sub.core; hf_rocm_patches.apply()"),
    ],
)
def test_a_module_may_put_something_else_in_its_place_as_torch_backends_does(site, file, kind, start):
    helper = kind.rpartition(".")[0]
    site.write(f"{helper.replace('.', '/')}.py", STAND_INS)
    replace = f"import sys, {helper}\nsys.modules[__name__] = {kind}(sys.modules[__name__])"
    site.write(file, (site.folder / file).read_text() + replace)
    code = f"{start}\nassert sys.modules['toy.sub.core'].work() == 'fixed(stock)', status()"
    assert site.run(code, HF_ROCM_PATCHES=int("apply" not in start)).stderr == ""


def test_a_module_that_its_parent_has_made_is_patched_as_those_of_torch_s_native_code_are(site):
    site.write(
        "toy/sub/__init__.py",
        "import sys\ncore = sys.modules['toy.sub.core'] = type(sys)('toy.sub.core')\ncore.work = lambda: 'stock'",
    )
    site.run("import toy.sub\nassert toy.sub.core.work() == 'fixed(stock)', status()")


def test_a_library_below_a_namespace_package_starts_the_engine_even_if_it_joins_the_path_late(site, tmp_path):
    site.write("late/space/lib/__init__.py", "__version__ = '1.3.0'\ndef work(): return 'stock'")
    site.declare("patch(library=Library('space-lib', package='space.lib'), wraps={'space.lib:work': marking('fixed')})")
    for start in ("_boot.watched.add('space.lib')", "import toy"):
        site.run(f"""
            {start}
            sys.path.append({str(site.folder / "late")!r})
            from space.lib import work
            assert work() == "fixed(stock)" and status().installed == "1.3.0"
        """)


def test_a_package_is_patched_as_it_finishes_inside_another_import(site):
    site.write("outer.py", "from toy.sub.core import work\nseen = work()")
    site.run("import outer; assert outer.seen == 'fixed(stock)'")


@pytest.mark.parametrize("wrapt", WRAPT_RELEASES)
@pytest.mark.parametrize("caller", ["toy/__init__.py", "toy/sub/__init__.py", "toy/sub/core.py"])
def test_apply_during_an_import_ends_with_the_patch_active(site, wrapt, caller):
    call = "import hf_rocm_patches\n[during] = hf_rocm_patches.apply('toy-fix')\nassert during.state == 'ready'\n"
    site.write(caller, call + (site.folder / caller).read_text())
    code = "from toy.sub.core import work\nassert work() == 'fixed(stock)' and status().state == 'active'"
    assert site.run(code, wrapt, HF_ROCM_PATCHES=0).stderr == ""


def test_the_engine_imports_no_target_module(site):
    site.run("""
        import toy
        hf_rocm_patches.apply()
        assert "toy.sub" not in sys.modules and status().state == "ready"
    """)


@pytest.mark.parametrize(
    "missing", ["toy.sub.core:gone", "toy.sub.gone:work", "toy.later:Gone.work", "toy.later:number"]
)
def test_a_target_that_cannot_be_wrapped_fails_the_whole_patch_once(site, missing):
    site.write("toy/__init__.py", "from toy.sub.core import work as alias")
    site.write("toy/later.py", "number = 1")
    site.declare(
        f"patch(wraps={{'toy.sub.core:work': marking('half'), {missing!r}: marking('half')}})",
        "patch('healthy', {'toy.other:work': marking('fixed')})",
    )
    site.write("toy/other.py", "def work(): return 'stock'")
    result = site.run(f"""
        import toy.later, toy.other
        hf_rocm_patches.apply()
        assert toy.alias is toy.sub.core.work and not hasattr(toy.alias, "__wrapped__")
        assert status().state == "failed" and {missing!r} in status().reason
        assert toy.other.work() == "fixed(stock)"
    """)
    [warning] = result.stderr.splitlines()
    assert "could not install toy-fix" in warning


def test_an_optional_target_may_be_missing(site):
    site.declare(
        "patch(wraps={Target('toy.sub.core:gone', optional=True): id, Target('toy.gone:work', optional=True): id,"
        " 'toy.sub.core:work': marking('fixed')})"
    )
    site.run("from toy.sub.core import work; assert work() == 'fixed(stock)' and status().state == 'active'")
