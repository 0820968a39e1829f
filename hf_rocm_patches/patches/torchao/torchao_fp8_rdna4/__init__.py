"""torchao refuses dynamic FP8 quantization on RDNA4."""

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases
from hf_rocm_patches.hardware import Architecture, may_have_gpu, torch_build
from hf_rocm_patches.hardware.architectures import OCP_FP8_SINCE
from hf_rocm_patches.patches.torchao import TORCHAO
from hf_rocm_patches.patches.torchao._fp8_gates import REFUSALS, also_accepting

_ID = "torchao-fp8-rdna4"


def can_multiply_e4m3fn(architecture: Architecture) -> bool:
    """Built for an older ROCm, torch refuses e4m3fn itself. Where the build does not say, torchao's refusal stands."""
    build = torch_build()
    return architecture.family == "RDNA4" and build is not None and build.rocm_before(OCP_FP8_SINCE) is False


PATCH = Patch(
    id=_ID,
    summary="Accept dynamic FP8 quantization on RDNA4",
    library=TORCHAO,
    releases=Releases(since="0.15.0", tested_through="0.18.0"),
    relies_on=(
        "torchao.float8.inference:_check_hardware_support",
        "torchao.quantization.quant_api:_float8_dynamic_activation_float8_weight_transform",
    ),
    could_act=lambda: may_have_gpu(can_multiply_e4m3fn),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    when="on gfx1200 and gfx1201, with a torch built for ROCm 6.5 or later",
    symptom=(
        "On a Radeon RX 9060, RX 9070 or AI PRO R9700, `quantize_` with `Float8DynamicActivationFloat8WeightConfig` "
        'fails an assertion that asks for "MI300+".'
    ),
    cause="The assertion lists Instinct GPUs only, though RDNA4 has FP8 too.",
    log_patterns=REFUSALS,
    log_fits=lambda setup, message: setup.may_have("gfx1200", "gfx1201") and not setup.is_too_old_for_rdna4_fp8,
    upstream="https://github.com/pytorch/ao/pull/4108",
    wraps=also_accepting(_ID, can_multiply_e4m3fn),
)
