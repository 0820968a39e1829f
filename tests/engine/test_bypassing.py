"""A fix that answers in place of the library does so only while the library's code is upstream's."""

import pytest

CORE = """
import functools

def helper():
    return "stock"

@functools.cache
def work():
    return helper()
"""
FIX = "lambda original: 'ours' if may_bypass('toy-fix') else original()"
WORK = "from toy.sub.core import work\nprint(work(), work())"


@pytest.fixture
def toy(site):
    site.write("toy/sub/core.py", CORE)
    site.distribution("toy", "1.4.1")
    fields = "bypasses=True, relies_on=('toy.sub.core:helper',), fingerprints=__file__ + '.json'"
    site.declare(f"patch(wraps={{'toy.sub.core:work': {FIX}}}, {fields})", head="from hf_rocm_patches.engine import *")
    site.run("import toy_patches, hf_rocm_patches.testing as t; t.record_fingerprints(*toy_patches.PATCHES)")
    return site


@pytest.mark.parametrize("text", [CORE, CORE.replace("()", "( )") + "# A comment.\ndef unrelated(): pass"])
def test_unedited_code_is_bypassed(toy, text):
    toy.write("toy/sub/core.py", text)
    result = toy.run(WORK)
    assert (result.stdout, result.stderr) == ("ours ours\n", "")


@pytest.mark.parametrize(
    "text",
    [
        CORE.replace("return helper()", "return 'edited'"),
        CORE.replace('"stock"', '"edited"'),
        CORE + "work = lambda: 'edited'",
    ],
)
def test_an_edit_runs_on_a_tested_release_with_one_warning(toy, text):
    toy.write("toy/sub/core.py", text)
    result = toy.run(WORK, HF_ROCM_PATCHES_ENABLE="toy-fix")
    assert result.stdout == "edited edited\n" and result.stderr.count("toy-fix: toy.sub.core:") == 1


@pytest.mark.parametrize(
    "replace",
    [
        "core.work = lambda: 'edited'",
        "core.work = functools.wraps(core.work)(lambda: 'edited')",
        "core.helper = functools.wraps(core.helper)(lambda: 'edited')",
        "core.helper = functools.partial(str, 'edited')",
    ],
)
def test_code_that_was_put_there_at_run_time_runs(toy, replace):
    code = f"import functools\nfrom toy.sub import core\n{replace}\nhf_rocm_patches.apply()\n{WORK}"
    assert toy.run(code, HF_ROCM_PATCHES=0).stdout == "edited edited\n"


@pytest.mark.parametrize("name", ["helper", "other"])
@pytest.mark.parametrize("wrap", ["", "@functools.wraps(core.helper)"])
def test_code_that_another_module_of_the_library_put_there_runs(toy, name, wrap):
    head = "import functools\nfrom toy.sub import core"
    toy.write("toy/sub/site.py", f"{head}\n{wrap}\ndef {name}(): return 'edited'\ncore.helper = {name}")
    assert toy.run(f"import toy.sub.site\n{WORK}").stdout == "edited edited\n"


def test_a_checkout_in_front_of_the_installed_release_is_what_is_read(toy, tmp_path):
    for file in ("__init__.py", "sub/__init__.py", "sub/core.py"):
        toy.write(f"checkout/toy/{file}", CORE.replace('"stock"', '"edited"') * file.endswith("core.py"))
    assert toy.run(f"sys.path.insert(0, {str(toy.folder / 'checkout')!r})\n{WORK}").stdout == "edited edited\n"


def test_nothing_is_read_before_the_patch_is_about_to_act(toy):
    toy.run("import toy.sub.core\nassert not [name for name in sys.modules if '.carrying' in name]")


def test_forcing_it_on_an_untested_release_overrides_the_check(toy):
    toy.write("toy/sub/core.py", CORE.replace('"stock"', '"edited"'))
    toy.distribution("toy", "1.5.0")
    assert toy.run(WORK, HF_ROCM_PATCHES_ENABLE="toy-fix").stdout == "ours ours\n"


def test_the_check_breaks_no_compiled_graph(toy):
    toy.run("""
        import torch, toy.sub.core
        from hf_rocm_patches.engine import may_bypass
        step = torch.compile(lambda x: x + may_bypass("toy-fix"), backend="eager", fullgraph=True)
        assert step(torch.ones(1)).item() == 2
    """)


def test_a_replaced_patch_says_so_once_where_it_is_asked_for(site):
    result = site.run("""
        from hf_rocm_patches.engine import warn_if_replaced
        from toy.sub import core
        warn_if_replaced("toy-fix")
        print("replacing", file=sys.stderr)
        core.work = lambda: "theirs"
        warn_if_replaced("toy-fix"), warn_if_replaced("toy-fix")
    """)
    first, warning = result.stderr.splitlines()
    assert first == "replacing" and "toy-fix cannot act: something else replaced toy.sub.core:work" in warning
