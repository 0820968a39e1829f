"""On PYTHONPATH, this notes what the fixes of one patch leave changed, in every process of its reproducer.

Each line of the file WATCHED_CHANGES is one path, such as `self.config.dequantize` or `environ.NAME`. What the
library's own function changes does not count, nor what a fix puts back. `self pickled` says that it now needs us.
"""

import contextlib
import functools
import inspect
import io
import os
import pickle
import sys
from types import FunctionType, ModuleType

__name__ = "hf_rocm_patches.engine.watcher"  # A fix that looks at its callers passes over the engine's frames.
CALLS_WATCHED, DEPTH = 20, 12
OURS = object()


def state_of(roots):
    """Everything that can be reached from them, as {path: a value to compare}, and the objects behind its ids."""
    state, seen, pending = {}, set(), [(name, root, 0) for name, root in roots.items()]
    for path, value, depth in pending:
        kind = type(value)
        if kind in (str, bytes, int, float, bool, type(None)):
            state[path] = repr(value)
            continue
        state[path] = id(value)
        if id(value) in seen or depth > DEPTH or issubclass(kind, type | ModuleType | FunctionType):
            continue
        seen.add(id(value))
        if "torch" in sys.modules and issubclass(kind, getattr(sys.modules["torch"], "Tensor", ())):
            state[path] = id(value), value.dtype, value.requires_grad, value.is_inference() or value._version
        if issubclass(kind, dict):
            members = dict.items(value)
        elif issubclass(kind, list | tuple):
            members = enumerate(value)
        elif issubclass(kind, set):
            members = ((repr(member), True) for member in value)
        else:
            members = ((inspect.getattr_static(value, "__dict__", None) and vars(value)) or {}).items()
        pending += [(f"{path}.{name}", member, depth + 1) for name, member in list(members)]
    from hf_rocm_patches.engine import is_ours

    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_ROCM_PATCHES")}
    return state | {f"environ.{name}": OURS if is_ours(name) else value for name, value in variables.items()}, pending


def differences(before, after):
    """A variable that is set through the engine does not count: it is taken back for other programs."""
    pairs = {path: (before.get(path), after.get(path)) for path in before.keys() | after.keys()}
    return {path for path, pair in pairs.items() if pair[0] != pair[1] and OURS not in pair}


def needs_us(value):
    """Whether its pickle, or its cloudpickle, would import the package. A reproducer's own classes do not count."""
    import cloudpickle

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    for pickler in (pickle, cloudpickle):
        with contextlib.suppress(Exception):
            Reader(io.BytesIO(pickler.dumps(value))).load()
    ours = [name for name in modules if name.startswith("hf_rocm_patches")]
    return any("reproduc" not in name and ".testing" not in name for name in ours)


def named(original, args, kwargs):
    try:
        return dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}


def watched(fix):
    calls = []

    @functools.wraps(fix)
    def watching_fix(original, /, *args, **kwargs):
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        if (compiler and compiler.is_compiling()) or len(calls) == CALLS_WATCHED:
            return fix(original, *args, **kwargs)
        calls.append(None)
        roots, theirs = named(original, args, kwargs), set()

        @functools.wraps(original)
        def watching_original(*args, **kwargs):
            before, _alive = state_of(roots)
            try:
                return original(*args, **kwargs)
            finally:
                theirs.update(differences(before, state_of(roots)[0]))

        before, _alive = state_of(roots)  # While these objects live, no other gets their ids.
        result = fix(watching_original if inspect.isfunction(original) else original, *args, **kwargs)
        changed = differences(before, state_of(roots)[0]) - theirs
        touched = {path.partition(".")[0] for path in changed} & roots.keys()
        note(changed | {f"{name} pickled" for name in touched if needs_us(roots[name])})
        return result

    return watching_fix


def watched_setting(on_import):
    def watching_on_import():
        before = state_of({})[0]
        on_import()
        note(differences(before, state_of({})[0]))

    return watching_on_import


def note(paths):
    with open(os.environ["WATCHED_CHANGES"], "a") as file:
        file.write("".join(f"{path}\n" for path in paths))


def watch(patch_id):
    from hf_rocm_patches.engine import Modules
    from hf_rocm_patches.patches.builtin import PATCHES

    patch = PATCHES.patch(patch_id)
    patch.fixes.update({target: watched(fix) for target, fix in patch.fixes.items() if type(target) is not Modules})
    vars(patch)["on_import"] = patch.on_import and watched_setting(patch.on_import)


watch(os.environ["WATCHED_PATCH"])
