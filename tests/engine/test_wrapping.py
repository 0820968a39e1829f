import pytest

KINDS = """
    import functools

    def work(): return "stock"
    TABLE = {"rocm": work, "cuda": work}

    @functools.lru_cache
    def cached(): return "stock"

    class Base:
        def inherited(self): return "stock"

    class Thing(Base):
        def method(self, suffix=""): return "stock" + suffix
        @staticmethod
        def static(): return "stock"
        @classmethod
        def named(cls): return cls.__name__
        @property
        def value(self): return self._value
        @value.setter
        def value(self, value): self._value = value
        @functools.cached_property
        def once(self): return "stock"
"""


@pytest.mark.parametrize("wrapt", ["wrapt==1.17.3", "wrapt"])
def test_every_kind_of_target(site, wrapt):
    site.write("toy/kinds.py", KINDS)
    site.write("toy/user.py", "from toy.kinds import work")
    names = ["cached", "Thing.inherited", "Thing.method", "Thing.static", "Thing.named", "Thing.value", "Thing.once"]
    targets = ["Entry('toy.kinds:TABLE', 'rocm')", "Binding('toy.user:work')", *(f"'toy.kinds:{n}'" for n in names)]
    site.declare(f"patch(wraps=dict.fromkeys([{', '.join(targets)}], marking('fixed')))")
    code = """
        import cloudpickle, copy, pickle
        from toy import kinds, user

        def results():
            thing = type("Child", (kinds.Thing,), {})()
            thing.value = "set"
            return [kinds.TABLE["rocm"](), user.work(), kinds.cached(), thing.inherited(), thing.method(suffix="!"),
                    thing.static(), thing.named(), thing.value, thing.once]

        stock = ["stock"] * 4 + ["stock!", "stock", "Child", "set", "stock"]
        assert results() == [f"fixed({result})" for result in stock] and status().state == "active"
        assert kinds.work() == kinds.TABLE["cuda"]() == kinds.Base().inherited() == "stock"

        assert type("Holder", (), {"entry": kinds.TABLE["rocm"]})().entry.__self__
        assert kinds.cached.cache_info().currsize == 1
        kinds.cached.cache_clear()
        assert kinds.cached.cache_info().currsize == 0

        methods = (kinds.Thing.method, kinds.Thing.inherited, kinds.Thing.static)
        for function in (user.work, kinds.work, kinds.cached, kinds.TABLE["rocm"], *methods):
            for dumps in (pickle.dumps, cloudpickle.dumps):
                assert pickle.loads(dumps(function)) is copy.deepcopy(function) is function
                assert b"hf_rocm_patches" not in dumps(function)

        hf_rocm_patches.revert()
        assert results() == stock
    """
    site.run(code, wrapt)


def test_the_wrapper_keeps_name_signature_and_documentation(site):
    site.run("""
        import inspect
        from toy.sub.core import work
        assert work() == "fixed(stock)" and inspect.isfunction(work)
        assert (work.__name__, work.__doc__, str(inspect.signature(work))) == ("work", "Works.", "()")
    """)


@pytest.mark.parametrize("decorator", ["", "@contextlib.contextmanager"])
def test_getfullargspec_sees_what_it_sees_on_stock(site, decorator):
    method = "def __init__(self, a, b: int = 1, *, c=2) -> None: yield"
    site.write("toy/sub/core.py", f"import contextlib\nclass Thing:\n {decorator}\n {method}")
    site.declare(*(f"patch({name!r}, {{'toy.sub.core:Thing.__init__': id}})" for name in "ab"))
    code = """
        import inspect
        from toy.sub.core import Thing
        for found in (Thing, Thing.__init__, Thing.__new__(Thing).__init__):
            spec = inspect.getfullargspec(found)
            print(spec.args, spec.defaults, spec.kwonlydefaults, inspect.signature(found))
    """
    assert site.run(code).stdout == site.run(code, HF_ROCM_PATCHES=0).stdout


def test_a_constructor_s_code_names_its_options_as_on_stock(site):
    site.write("toy/sub/core.py", "class Thing:\n def __init__(self, size=1, *, name=''): self.size = size")
    double = "lambda original, self, **options: original(self, **options) or setattr(self, 'size', self.size * 2)"
    site.declare(*(f"patch({name!r}, {{'toy.sub.core:Thing.__init__': {double}}})" for name in "ab"))
    site.run("""
        import pickle
        from unittest import mock
        from toy.sub.core import Thing
        assert (Thing.__init__.__code__.co_varnames, Thing.__init__.__defaults__) == (("self", "size", "name"), (1,))
        assert Thing(size=3).size == 12 and status("a").state == status("b").state == "active"
        assert pickle.loads(pickle.dumps(Thing.__init__)) is Thing.__init__
        with mock.patch.object(Thing, "__init__", autospec=True, return_value=None) as init:
            init.assert_called_once_with(Thing(size=3), size=3)
    """)


def test_only_if_is_not_asked_for_a_patch_that_is_off(site):
    site.declare("patch(wraps={Target('toy.sub.core:work', only_if=lambda: 1 / 0): id})")
    code = "import toy.sub.core; assert status().state == 'disabled'"
    assert site.run(code, HF_ROCM_PATCHES_DISABLE="toy-fix").stderr == ""


def test_aliases_are_rebound_by_identity_without_waking_lazy_modules(site):
    site.write("toy/__init__.py", "from toy.sub.core import work, work as renamed")
    site.write("stranger.py", "def work(): return 'stranger'")
    code = """
        import types, stranger, toy
        from toy import work as mine

        class Lazy(types.ModuleType):
            def __getattribute__(self, name):
                touched.append(name)
                return super().__getattribute__(name)

        touched = []
        sys.modules.update(lazy=Lazy("lazy"), blocked=None, odd=object())
        hf_rocm_patches.apply("toy-fix")
        assert toy.work() == toy.renamed() == mine() == "fixed(stock)"
        assert stranger.work() == "stranger" and touched == []
    """
    site.run(code, HF_ROCM_PATCHES=0)


def test_patches_on_one_target_stack_and_revert_separately(site):
    site.declare(
        "patch('inner', {'toy.sub.core:work': marking('a')})", "patch('outer', {'toy.sub.core:work': marking('b')})"
    )
    site.run("""
        from toy.sub.core import work
        assert work() == "b(a(stock))" and status("inner").state == status("outer").state == "active"
        hf_rocm_patches.revert("inner")
        assert work() == "b(stock)" and (status("inner").state, status("outer").state) == ("disabled", "active")
        hf_rocm_patches.apply("inner")
        hf_rocm_patches.revert("outer")
        assert work() == "a(stock)"
    """)


@pytest.mark.parametrize(
    "wrap",
    [
        "core.work = (lambda inner: lambda: f'theirs({inner()})')(core.work)",
        "kept = core.work; core.work = lambda: f'theirs({kept()})'",
        "core.work = lambda inner=core.work: f'theirs({inner()})'",
        "import functools; core.work = functools.partial(lambda inner: f'theirs({inner()})', core.work)",
        "import wrapt; wrapt.wrap_function_wrapper(core, 'work', lambda inner, *_: f'theirs({inner()})')",
    ],
)
def test_revert_leaves_another_library_s_wrapper_in_place(site, wrap):
    site.run(f"""
        from toy.sub import core
        {wrap}
        assert core.work() == "theirs(fixed(stock))" and status().state == "active"
        hf_rocm_patches.revert()
        assert core.work() == "theirs(stock)"
    """)


@pytest.mark.parametrize("module", ["toy.sub.core", "toy"])
def test_a_replacement_is_reported_and_left_alone(site, module):
    site.write("toy/__init__.py", "from toy.sub.core import work")
    site.run(f"""
        import toy
        {module}.work = theirs = lambda: "theirs"
        assert status().state == "overridden" and "{module}:work" in status().reason
        hf_rocm_patches.apply()
        hf_rocm_patches.revert()
        assert {module}.work is theirs
    """)
