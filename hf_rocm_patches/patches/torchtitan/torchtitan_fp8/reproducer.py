"""torchtitan accepts Float8 training on a Radeon that has no FP8."""

import importlib
import logging.handlers
from importlib import metadata
from typing import Any

from packaging.version import Version

from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer
from hf_rocm_patches.testing.low_precision import Gpu, affected_gpu, run_chosen_kernel


def series() -> tuple[int, ...]:
    return Version(metadata.version("torchtitan")).release[:2]


def build_converter(number_format: str, *, compiled: bool = False, **settings: Any) -> Any:
    """The converter of linear layers to "float8" or "mx", built as the installed release's trainer builds it."""
    module = importlib.import_module(f"torchtitan.components.quantization.{number_format}")
    if series() >= (0, 3):
        converter = module.Float8LinearConverter if number_format == "float8" else module.MXFP8LinearConverter
        return converter.Config(model_compile_enabled=compiled, **settings).build()

    from torchtitan.distributed import ParallelDims
    from torchtitan.protocols.model_converter import build_model_converters

    sizes = dict.fromkeys(("dp_replicate", "dp_shard", "cp", "tp", "pp", "world_size"), 1)
    if series() == (0, 2):
        job = importlib.import_module("torchtitan.config").JobConfig()
        job.model.converters, job.compile.enable = [f"quantize.linear.{number_format}"], compiled
        section, dimensions = getattr(job.quantize.linear, number_format), ParallelDims(**sizes, ep=1, etp=1)
    else:
        job = importlib.import_module("torchtitan.config_manager").JobConfig()
        job.model.converters, job.training.compile = [number_format], compiled
        section, dimensions = getattr(job, number_format), ParallelDims(**sizes, enable_loss_parallel=False)
    vars(section).update(settings)
    return build_model_converters(job, dimensions)


def answer_to(number_format: str, **options: Any) -> str:
    """Whether the converter is "refused", "warned of" or "accepted"."""
    said = logging.handlers.BufferingHandler(capacity=100)
    logging.getLogger("hf_rocm_patches").addHandler(said)
    try:
        build_converter(number_format, **options)
    except (ValueError, AssertionError) as error:
        if "only supported on" not in str(error):
            raise
        return "refused"
    return "warned of" if any("training will fail" in record.getMessage() for record in said.buffer) else "accepted"


def _run_converted_layer(gpu: Gpu) -> str:
    import torch

    torch.manual_seed(0)
    plain = torch.nn.Linear(32, 32, bias=False, device=gpu.device, dtype=torch.bfloat16)
    inputs = torch.randn(32, 32, device=gpu.device, dtype=torch.bfloat16)
    expected, converter = plain(inputs), build_converter("float8")
    if series() >= (0, 3):  # It converts the configs of layers.
        from torchtitan.models.common.linear import Linear

        layer = converter.convert(Linear.Config(in_features=32, out_features=32, bias=False)).build()
        layer.weight = plain.weight
    else:
        converter.convert(model := torch.nn.Sequential(plain))
        layer = model[0]
    if type(layer).__name__ != "Float8Linear":
        raise AssertionError(f"the Float8 converter made a {type(layer).__name__}")
    return run_chosen_kernel("torchtitan accepted its Float8 converter", gpu, lambda: layer(inputs), expected)


def run() -> str:
    imports = ["torchtitan.components.quantization.float8"] if series() < (0, 4) else []
    # From 0.3 on, torchtitan itself refuses the MI100 and the MI200.
    gpu = affected_gpu(
        lambda gpu: gpu.fp8 is None and (gpu.is_rdna or series() < (0, 3)), else_fake="gfx1100", imports=imports
    )
    if series() >= (0, 4):
        from torchtitan.tools.utils import has_cuda_capability

        # Its MX converters cannot be built with any released torchao, so ask what they ask.
        if has_cuda_capability(10, 0):
            raise BugReproduced(f"torchtitan takes {gpu.name} for a Blackwell")
        return f"this torchtitan has no Float8 converter, and its check for MXFP8 refuses {gpu.name}"
    if answer_to("float8", emulate=True) != "accepted":
        raise AssertionError("emulating Float8 was not accepted in silence")
    if (answer := answer_to("float8")) == "accepted":
        return _run_converted_layer(gpu)
    return f"on {gpu.name} Float8 is {answer} at once, unless it is emulated"


REPRODUCER = Reproducer(run=run, requires=("torchao",), preload=TORCH, side_by_side=True)
