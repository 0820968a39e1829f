"""Fingerprints and signatures, as read from source."""

import ast
import importlib.util
import random
import re
import textwrap
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from hf_rocm_patches.engine import Entry, Target
from hf_rocm_patches.engine.carrying.definitions import Source
from hf_rocm_patches.engine.carrying.excerpts import ModuleText
from hf_rocm_patches.engine.carrying.signatures import accepts_every_call


@pytest.fixture
def definition(tmp_path_factory):
    def read(text, target="lib:f", **modules):
        folder = tmp_path_factory.mktemp("source")
        (folder / "lib").mkdir()
        for name, code in {"__init__": text, **modules}.items():
            (folder / "lib" / f"{name}.py").write_text(textwrap.dedent(code), "utf-8")
        source = Source("lib", PathFinder.find_spec("lib", [str(folder)]))
        return source.definition_of(Target(target) if isinstance(target, str) else target)

    return read


# Syntax whose tree differs between Pythons.
MANY_KINDS = r'''
@decorated(1)
async def f(a, /, b: int = 1, *c, d=u"é\U0001fae8", **e) -> "list[int]":
    """Documentation."""
    class Inner(Base, metaclass=Meta): pass
    text = f"{a!r:>{b}} and " "more" f"{d=}{c:.2f}{e:}"
    try:
        async with a as x, b: return [i async for i in c if (n := i)][1:2, ...]
    except (A, B) as error:
        raise lambda *z: {**e, 1e3: b"\0", -1j: None} from error
    match a:
        case [1, *rest] | {"key": Point(x=0)} if rest: global g
'''


def test_every_python_gives_this_fingerprint(definition):
    assert definition(MANY_KINDS).fingerprint == "db7bcf5d271954be"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(): return 1", "def f(): return 1.0"),
        ("def f(): return 0", "def f(): return False"),
        ("def f(): return 'a'", "def f(): return a"),
        ("def f(): return ''", "def f(): return None"),
        ("def f(): return f'{a}'", "def f(): return f'{a!r}'"),
        ("def f(): return x[1:]", "def f(): return x[:1]"),
        ("def f(*, a, b=1): pass", "def f(*, a=1, b): pass"),
        ("def f():\n if a: b\n c", "def f():\n if a:\n  b\n  c"),
        ("def f(): pass", "async def f(): pass"),
        ("def f(): pass", "def f(): pass\ndef f(): return 1"),
        ("if A:\n def f(): pass", "if B:\n def f(): pass"),
        ("try:\n from a import f\nexcept E:\n f = None", "try:\n from b import f\nexcept E:\n f = None"),
        ("def g(): return 1\nf = g", "def g(): return 2\nf = g"),
        ("def g(): return 1\nf = cache(g)", "def g(): return 2\nf = cache(g)"),
        ("def f(): pass", "def f(): pass\ndecorate(f)"),
        ("def f():\n match a:\n  case None: pass", "def f():\n match a:\n  case False: pass"),
    ],
)
def test_different_code_has_different_fingerprints(definition, before, after):
    assert definition(before).fingerprint != definition(after).fingerprint


def test_a_method_is_judged_alone_and_with_its_setter(definition):
    text = "class C:\n @property\n def f(self): return 1\n @f.setter\n def f(self, v): v = 2\n def g(self): return 3\n"
    fingerprints = [definition(text.replace(digit, "9"), "lib:C.f").fingerprint for digit in "0123"]
    assert [found == fingerprints[0] for found in fingerprints] == [True, False, False, True]
    assert definition(text + "C.f = None", "lib:C.f").fingerprint != fingerprints[0]


@pytest.mark.parametrize("member", ["f = g", "f = property(g)"])
def test_an_alias_in_a_class_is_followed(definition, member):
    text = f"class C:\n def g(self): return 1\n {member}\n"
    assert definition(text, "lib:C.f").fingerprint != definition(text.replace("1", "2"), "lib:C.f").fingerprint


@pytest.mark.parametrize(
    "text",
    ["from . import other\nf = other.f", "import lib.other as o\nf = o.f", "def f(): pass\nfrom .other import *"],
)
def test_every_way_to_another_module_is_followed(definition, text):
    assert len({definition(text, other=f"def f(): return {number}").fingerprint for number in (1, 2)}) == 2


def test_imports_and_entries_are_followed_within_the_library(definition):
    text = "from .other import g as f\nTABLE = {'rocm': f, 'cuda': lambda: 3}"
    for target in ("lib:f", Entry("lib:TABLE", "rocm")):
        first = definition(text, target, other="def g(): return 1").fingerprint
        assert definition(text.replace("3", "4"), target, other="def g(): return 1").fingerprint == first
        assert definition(text, target, other="def g(): return 2").fingerprint != first


@pytest.mark.parametrize(
    "text",
    [
        "",
        "'''\ndef f(): pass\n'''",
        "def g():\n def f(): pass",
        "from lib.other import *",
        "f = None",
        "if TYPE_CHECKING:\n from a import f",
    ],
)
def test_what_the_module_does_not_plainly_bind_is_not_found(definition, text):
    assert definition(text) is None and definition("def f(): pass", "lib.gone:f") is None


def test_excerpts_and_reformatting_change_no_fingerprint_in_a_real_library(definition, monkeypatch):
    generator = random.Random(0)
    files = sorted(Path(importlib.util.find_spec("accelerate").origin).parent.rglob("*.py"))
    texts = [path.read_text("utf-8") for path in files if 5_000 < path.stat().st_size < 30_000]
    cases = []
    for text in generator.sample(texts, 15):
        tree = ast.parse(text)
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
        names = [node.name for node in tree.body if hasattr(node, "name")] + re.findall(r"^(\w+) = ", text, re.M)
        names += [f"{owner.name}.{node.name}" for owner in classes for node in owner.body if hasattr(node, "name")]
        for name in generator.sample(names, min(3, len(names))):
            ast.parse(ModuleText(text).excerpt(name.split(".")))  # Else the whole file would stand in for it below.
            cases.append((text, f"lib:{name}", definition(ast.unparse(tree), f"lib:{name}")))
    from_excerpts = [definition(text, target) for text, target, _ in cases]
    monkeypatch.setattr(ModuleText, "excerpt", lambda self, path: self.text)
    for (text, target, reformatted), excerpted in zip(cases, from_excerpts, strict=True):
        whole = definition(text, target)
        assert len({found and found.fingerprint for found in (whole, excerpted, reformatted)}) == 1, target
    assert sum(map(bool, from_excerpts)) > 30


@pytest.mark.parametrize(
    ("code", "fix", "accepted"),
    [
        ("def f(a, b=1): pass", lambda original, a, b=None: None, True),
        ("def f(a, b=1): pass", lambda original, a, b: None, False),
        ("def f(a, b=1): pass", lambda original, x, b=None: None, False),
        ("def f(a, /): pass", lambda original, x: None, True),
        ("def f(a, *more): pass", lambda original, a: None, False),
        ("def f(**options): pass", lambda original, *args: None, False),
        ("def f(original): pass", lambda original, *args, **kwargs: None, False),
        ("def f(original): pass", lambda original, /, *args, **kwargs: None, True),
        ("from elsewhere import f", lambda original, a: None, False),
        ("from elsewhere import f", lambda original, /, *args, **kwargs: None, True),
        ("class C:\n def f(self, a): pass", lambda original, instance, a: None, True),
        ("class C:\n @staticmethod\n def f(a): pass", lambda original, x: None, False),
        ("class C:\n @property\n def f(self): pass\n @f.setter\n def f(self, v): pass", lambda original, x: None, True),
    ],
)
def test_a_fix_must_take_every_call_of_its_target(definition, code, fix, accepted):
    is_member = code.startswith("class")
    values = definition(code, "lib:C.f" if is_member else "lib:f").values
    assert accepts_every_call(fix, values, is_member=is_member) == accepted
