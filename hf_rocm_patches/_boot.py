# The start-up trigger. Every Python process pays for each line here, docstrings too: see benchmarks/startup.py.

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# torch and the libraries' folders, in whose names `_` may stand for a dot. Emptied once the engine has taken over.
# The finder stays: removing it mid-import makes Python skip the next one.
watched = {"torch"}


# As a class, a meta-path finder. As an instance, a stand-in for the loader of one watched package.
class Trigger:
    def __getattribute__(self, name: str) -> "Any":  # Not __getattr__: isinstance asks for __class__.
        own = name in ("_loader", "exec_module")
        return object.__getattribute__(self, name) if own else getattr(self._loader, name)

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if watched and (name in watched or name.replace(".", "_") in watched) and Trigger in sys.meta_path:
            for finder in sys.meta_path[sys.meta_path.index(Trigger) + 1 :]:
                spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    if hasattr(spec.loader, "exec_module"):
                        stand_in: Any = Trigger()  # An __init__ would cost every process more than this.
                        stand_in._loader, spec.loader = spec.loader, stand_in
                    return spec
        return None

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        try:  # Here and not in find_spec, which runs under Python's global import lock.
            from hf_rocm_patches.startup import run_watched
        except ImportError:  # We have been uninstalled since this Python started.
            return self._loader.exec_module(module)
        run_watched(module, watched)


def install() -> None:
    if "HF_ROCM_PATCHES_SET" in os.environ:
        from hf_rocm_patches.engine.environment import take_back

        take_back()
    if os.environ.get("HF_ROCM_PATCHES", "").strip().lower() in ("0", "false", "off", "no"):
        return  # Importing the engine's `switched_off` would double the time that Python takes to start.
    if Trigger not in sys.meta_path:
        try:
            watched.update(os.listdir(__file__.rpartition("_boot")[0] + "patches"))
        except OSError:
            from hf_rocm_patches.startup import zipped_libraries

            watched.update(zipped_libraries())
        sys.meta_path.insert(0, Trigger)


install()  # Here, since a call in the .pth file would be compiled at every start.
