# The start-up trigger. Every Python process pays for each line here, docstrings too: see benchmarks/startup.py.

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# torch and the libraries' folders, in whose names `_` may stand for a dot. Emptied once the engine has taken over.
# The finder stays: removing it mid-import makes Python skip the next one.
watched = {"torch"}
is_sound = True


# As a class, a meta-path finder. As an instance, a stand-in for the loader of one watched package.
class Trigger:
    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._loader.__class__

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
        global is_sound
        module.__loader__ = module.__spec__.loader = self._loader
        for has_run in (False, True):
            if has_run:
                self._loader.exec_module(module)
            elif module.__name__ == "torch":
                continue
            # The engine is imported here and not in find_spec, which runs under Python's global import lock.
            if is_sound and not switched_off():
                try:
                    from hf_rocm_patches.startup.activation import notice

                    if notice(module, has_run):
                        watched.clear()
                except Exception as error:  # noqa: BLE001 - a broken install of ours must not fail the user's import
                    is_sound = False
                    watched.clear()
                    import logging

                    logging.getLogger("hf_rocm_patches").warning("hf_rocm_patches could not start: %r", error)


def switched_off() -> bool:
    return os.environ.get("HF_ROCM_PATCHES", "").strip().lower() in ("0", "false", "off", "no")


def install() -> None:
    if Trigger not in sys.meta_path and not switched_off():
        folder = __file__.rpartition("_boot")[0] + "patches"
        try:
            watched.update(os.listdir(folder))
        except OSError:  # In a zip file.
            watched.update(found.name for found in __import__("pkgutil").iter_modules([folder]))
        sys.meta_path.insert(0, Trigger)


if "HF_ROCM_PATCHES_SET" in os.environ:
    from hf_rocm_patches.engine.environment import take_back

    take_back()
install()  # Here, since a call in the .pth file would be compiled at every start.
