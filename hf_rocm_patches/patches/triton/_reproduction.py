"""Triton without a GPU: it compiles for one as it is, and a driver with that GPU's limits records the launches."""

import os
import tempfile
from types import SimpleNamespace
from typing import Any, NamedTuple

from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.testing import CannotRun, fake_gpu, simulated


class Launch(NamedTuple):
    warps: int
    stages: int


launches: list[Launch] = []


def use_empty_cache() -> None:
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=".")


def fake_driver(architecture: str) -> None:
    fake_gpu(architecture)
    import triton
    from triton.backends.compiler import GPUTarget

    _require_linker(triton.__version__)
    target = GPUTarget("hip", architecture, 64 if ARCHITECTURES[architecture].capability[0] == 9 else 32)
    handles = (1, 1, 0, 0, 1024)[: 4 if triton.__version__.startswith(("3.0.", "3.1.", "3.2.", "3.3.")) else 5]

    def launcher(_source: Any, metadata: Any) -> Any:
        def launch(*_: object) -> None:
            if metadata.num_warps * target.warp_size > 1024:
                raise RuntimeError("Triton Error [HIP]:  Code: 1, Messsage: invalid argument")
            launches.append(Launch(metadata.num_warps, metadata.num_stages))

        return launch

    utils = SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 64 << 10},
        load_binary=lambda *_: handles,
        unload_module=lambda _: None,
    )
    driver = SimpleNamespace(
        utils=utils,
        launcher_cls=launcher,
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    simulated.append("HIP's limits on a launch")


def _require_linker(release: str) -> None:
    from triton.compiler.compiler import backends

    try:
        getattr(backends["amd"].compiler, "path_to_rocm_lld", bool)()
    except Exception as error:
        raise CannotRun(f"Triton {release} needs ROCm's linker: set TRITON_HIP_LLD_PATH") from error
