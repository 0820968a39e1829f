"""What stands for a part of torch.distributed that this build lacks."""

import abc
import re
import sys
from typing import Any, NoReturn

from hf_rocm_patches.hardware.modules import locate
from hf_rocm_patches.patches._no_distributed.callers import handles, is_at_a_dot, is_in_a_function
from hf_rocm_patches.patches._no_distributed.serving import patch_serving

_placeholders: dict[str, "Placeholder"] = {}


class Placeholder(abc.ABCMeta):
    """A class with no instances. It can be named in annotations and `isinstance`, and derived from, but not used."""

    _path: str
    _is_module: bool

    def __call__(cls, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(_why_missing(cls._path))

    def __iter__(cls) -> NoReturn:
        raise ImportError(_why_missing(cls._path))

    def __getitem__(cls, key: object) -> "Placeholder":
        frame = sys._getframe(1)
        if is_in_a_function(frame) or not patch_serving(frame):
            raise ImportError(_why_missing(cls._path))
        return cls  # As in the annotation `Future[int]`.

    def __getattr__(cls, name: str) -> object:
        frame = sys._getframe(1)
        # A module's body names members without using them, as in the default `op=ReduceOp.SUM`.
        only_names_it = cls._is_module or not is_in_a_function(frame)
        if only_names_it and patch_serving(frame) and is_at_a_dot(frame) and not handles(frame, AttributeError):
            return stand_in_for(f"{cls._path}.{name}")
        raise AttributeError(_why_missing(f"{cls._path}.{name}"))

    def __repr__(cls) -> str:
        return f"<placeholder for {cls._path}>" if "_path" in vars(cls) else super().__repr__()


def stand_in_for(path: str) -> object:
    """What is true without torch.distributed, where that is known. Else a placeholder."""
    name = path.rpartition(".")[2]
    if re.fullmatch(r"is_(initialized|\w+_available)", name):
        return _false
    if name == "GroupName":  # torch's is a NewType of str, and the schemas of custom operators are read from it.
        return str
    if path not in _placeholders:
        # pickle finds a class by its name in its module, where a dot would mean nesting. See __getattr__ below.
        identity = {"__module__": __name__, "__qualname__": path.replace(".", "/")}
        fields = {"_path": path, "_is_module": locate(path) is not None}
        _placeholders.setdefault(path, Placeholder(name, (), identity | fields))
    return _placeholders[path]


def _false() -> bool:
    return False


def _why_missing(path: str) -> str:
    return (
        f"{path} is not available, because this torch was built without torch.distributed, as AMD's Windows wheels are "
        "(hf_rocm_patches put a placeholder there, so that the rest of the library works)"
    )


def __getattr__(name: str) -> object:
    if not name.startswith("torch/"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return stand_in_for(name.replace("/", "."))
