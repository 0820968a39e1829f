"""How a function appears to code that inspects or pickles it."""

import contextlib
import inspect
import pickle
import sys
from types import FunctionType

_QUESTIONS = (
    *(inspect.signature, inspect.getfullargspec, inspect.getsource, inspect.isclass),
    *(inspect.iscoroutinefunction, inspect.isgeneratorfunction),
)


def assert_looks_like(original, function, place, *, is_renamed=False):
    """`is_renamed`: it is one module's binding of another's function, and has to say so for pickle to find it."""
    for name in ("__name__", "__doc__") if is_renamed else ("__name__", "__doc__", "__module__", "__qualname__"):
        assert getattr(function, name, None) == getattr(original, name, None), f"{name} of {place}"
    for question in _QUESTIONS:
        try:
            expected = str(question(original))
        except (OSError, TypeError, ValueError):
            continue
        assert str(question(function)) == expected, f"{question.__name__} of {place}"


def pickles_of(function):
    """What comes back through each pickler that can send it."""
    import cloudpickle
    import dill

    found = {}
    for pickler in (pickle, cloudpickle, dill):
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
            data = pickler.dumps(function)
            if b"hf_rocm_patches" in data:
                found[pickler.__name__] = "needs this package"
            elif pickler.loads(data) == function:
                found[pickler.__name__] = "itself"
    return found


def functions_of(package):
    """Every function and method in its modules that are loaded, by name."""
    found = {}
    for module, namespace in [(name, vars(it)) for name, it in list(sys.modules.items()) if name.startswith(package)]:
        for name, value in list(namespace.items()):
            members = vars(value).items() if issubclass(type(value), type) else [("", value)]
            found |= {f"{module}:{name}.{key}": it for key, it in members if type(it) is FunctionType}
    return found
