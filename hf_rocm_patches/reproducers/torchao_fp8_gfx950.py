"""torchao refuses dynamic FP8 quantization on the MI350."""

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.low_precision import affected_gpu
from hf_rocm_patches.reproducers.support.torchao_fp8 import show_quantization_is_accepted


def run() -> str:
    return show_quantization_is_accepted(affected_gpu(lambda gpu: gpu.name == "gfx950", else_fake="gfx950"))


REPRODUCER = Reproducer(run=run)
