"""torchtitan lets Float8 and MXFP8 through by compute capability, which on AMD is only the ISA's version."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, Target, caution
from hf_rocm_patches.hardware import device_architecture, may_have_gpu
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches._fp8 import SCALED_MM_REFUSED, gpu_without_fp8
from hf_rocm_patches.patches.torchtitan import TORCHTITAN

_CONVERTERS = {
    "float8": ("Float8Converter", "Float8LinearConverter", "Float8GroupedMMConverter", "Float8GroupedExpertsConverter"),
    "mx": ("MXConverter", "MXLinearConverter", "MXGroupedMMConverter"),
}


def build(converter: str, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """It only warns: a job that writes a seed checkpoint builds its converters too, and multiplies nothing."""
    original(*args, **kwargs)
    config = argument(args, kwargs, 1, "job_config" if "job_config" in kwargs else "config")
    if "Grouped" not in converter and _emulates(converter, config):
        return
    number_format, gpu = ("MXFP8", _gpu_without_mxfp8()) if "MX" in converter else ("FP8", gpu_without_fp8())
    if gpu:
        caution(
            PATCH.id,
            f"{gpu} has no {number_format}, whatever its compute capability, so training will fail at the first "
            f"{number_format} matmul. Take {converter} out of the model's converters",
        )


def _gpu_without_mxfp8() -> str | None:
    architecture = device_architecture()
    return architecture.name if architecture and not architecture.mxfp8 else None


def _emulates(converter: str, config: Any) -> bool:
    if "MX" in converter:
        return str(_setting(config, "quantize.linear.mx.recipe_name")).endswith("_emulated")
    paths_by_release = ("float8.emulate", "quantize.linear.float8.emulate", "emulate")
    return any(_setting(config, path) for path in paths_by_release)


def _setting(config: Any, path: str) -> Any:
    return reduce(lambda section, name: getattr(section, name, None), path.split("."), config)


PATCH = Patch(
    id="torchtitan-fp8",
    summary="Warn of Float8 and MXFP8 training on AMD GPUs that lack them",
    library=TORCHTITAN,
    releases=Releases(since="0.1.0", fixed_in="0.4.0"),
    could_act=lambda: may_have_gpu(lambda architecture: not architecture.mxfp8),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="when a Float8 or MX converter is built on a GPU without that format",
    symptom=(
        "torchtitan accepts a Float8 converter on a GPU without FP8, or an MX converter on a Radeon. The job builds "
        "and shards its model, and fails only at the first low-precision matmul."
    ),
    cause=(
        "Its checks compare compute capabilities. ROCm reports 9.0 for an MI250X and 10.3 or more for a Radeon, which "
        "passes for a Hopper or a Blackwell."
    ),
    log_patterns=(SCALED_MM_REFUSED,),
    upstream="https://github.com/pytorch/torchtitan/pull/2202",
    wraps={
        Target(f"torchtitan.components.quantization.{module}:{name}.__init__", optional=True): partial(build, name)
        for module, names in _CONVERTERS.items()
        for name in names
    },
)
