"""torchao refuses dynamic FP8 quantization on the MI350."""

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import Architecture, may_have_gpu
from hf_rocm_patches.patches.torchao import TORCHAO
from hf_rocm_patches.patches.torchao._fp8_gates import REFUSALS, also_accepting

_ID = "torchao-fp8-gfx950"


def is_gfx950(architecture: Architecture) -> bool:
    return architecture.name == "gfx950"


PATCH = Patch(
    id=_ID,
    summary="Accept dynamic FP8 quantization on the MI350",
    library=TORCHAO,
    releases=Releases(since="0.15.0", fixed_in="0.18.0"),
    could_act=lambda: may_have_gpu(is_gfx950),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="on gfx950",
    symptom=(
        "On an MI350X or MI355X, `quantize_` with `Float8DynamicActivationFloat8WeightConfig` fails an assertion that "
        'asks for "MI300+".'
    ),
    cause="The assertion calls `is_MI300()`, which is true of the MI300 series and of nothing newer.",
    log_patterns=REFUSALS,
    log_fits=lambda setup, message: setup.may_have("gfx950"),
    upstream="https://github.com/pytorch/ao/pull/3992",
    wraps=also_accepting(_ID, is_gfx950),
)
