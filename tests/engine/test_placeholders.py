"""What sys.modules may hold under a library's name, other than the library once it has run."""

import pytest

from hf_rocm_patches.patches.builtin import PATCHES
from tests.support.interpreters import run_python

LAZY = """
import importlib.util, sys
def lazily(name):
    spec = importlib.util.find_spec(name)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
"""
PLACEHOLDERS = ["None", "mock.MagicMock()", "types.ModuleType(NAME)", "util.module_from_spec(util.find_spec(NAME))"]
HELPERS = "import sys, types\nfrom importlib import util\nfrom unittest import mock\n"


def ours(result):
    return [line for line in result.stderr.splitlines() if "hf_rocm_patches" in line]


@pytest.mark.parametrize(
    ("steps", "switch"),
    [
        ("toy = lazily('toy')", "1"),
        ("toy = lazily('toy'); status()", "1"),
        ("status(); toy = lazily('toy'); hf_rocm_patches.apply()", "1"),
        ("toy = lazily('toy'); hf_rocm_patches.apply()", "0"),
    ],
)
def test_a_lazy_library_sleeps_until_it_is_used_and_is_patched_then(site, steps, switch):
    site.write("toy/__init__.py", "print('woken')\nfrom toy.sub.core import work")
    result = site.run(f"{LAZY}{steps}\nprint('asleep')\nprint(toy.work(), status().state)", HF_ROCM_PATCHES=switch)
    assert (result.stdout.split(), result.stderr) == (["asleep", "woken", "fixed(stock)", "active"], "")


def test_a_lazy_peft_survives_the_import_of_transformers():
    assert not ours(run_python(f"{LAZY}peft = lazily('peft')\nimport transformers\nassert peft.LoraConfig"))


def test_a_lazy_torch_is_not_woken_to_learn_its_build(site):
    site.run(
        f"{LAZY}lazily('torch')\nimport toy.sub.core\nhf_rocm_patches.status()\nassert 'torch._C' not in sys.modules"
    )


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
@pytest.mark.parametrize("name", ["toy", "toy.sub.core"])
def test_a_placeholder_costs_no_warning_and_the_real_one_is_patched_when_it_comes(site, placeholder, name):
    result = site.run(
        f"{HELPERS}NAME = {name!r}\nsys.modules[NAME] = {placeholder}\nassert status().state != 'failed'\n"
        "del sys.modules[NAME]\nimport toy.sub.core\nassert toy.sub.core.work() == 'fixed(stock)'"
    )
    assert result.stderr == ""


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_placeholders_for_every_library_cost_no_warning(rocm_torch, placeholder):
    code = f"""{HELPERS}
for NAME in ("accelerate", "peft", "transformers", "bitsandbytes"):
    sys.modules[NAME] = {placeholder}
import hf_rocm_patches
assert not [found for found in hf_rocm_patches.apply() if found.state in ("failed", "untested")]"""
    assert not ours(run_python(code, path=[rocm_torch]))


@pytest.mark.parametrize("text", ["", "__version__ = '0.1'"])
@pytest.mark.parametrize("file", ["peft.py", "peft/__init__.py", "accelerate.py", "trl.py"])
def test_a_project_s_own_module_is_not_taken_for_the_library(site, rocm_torch, file, text):
    site.write(file, text)
    name = file.partition("/")[0].removesuffix(".py")
    code = f"import {name}, hf_rocm_patches as us\nprint(*{{s.state for s in us.status() if s.library == {name!r}}})"
    result = run_python(code, path=[site.folder, rocm_torch])
    assert (result.stdout, result.stderr) == ("absent\n", "")


def test_nor_is_it_for_any_other_library(site, rocm_torch):
    packages = {patch.subject.package for patch in PATCHES if "." not in patch.subject.package} - {"torch"}
    for package in packages:
        site.write(f"{package}.py", "")
    assert run_python(f"import {', '.join(packages)}", path=[site.folder, rocm_torch]).stderr == ""
