"""On gfx950, hipBLASLt has no algorithm for the fused weight gradient of a linear layer with a bias."""

from collections.abc import Callable
from typing import Any

from hf_rocm_patches.engine import ROCM, Carry, Evidence, Patch, Releases, warn
from hf_rocm_patches.hardware import current_architecture, may_have_gpu
from hf_rocm_patches.patches._calls import argument
from hf_rocm_patches.patches.megatron_core import MEGATRON

_NEED_THE_FUSION = (
    "defer_embedding_wgrad_compute",
    # With CUDA graphs or Transformer Engine before 2.7. Megatron checks that earlier, on its arguments.
    "delay_wgrad_compute",
    "moe_megakernel_backend",
    "moe_virtual_expert_load_balance",
)
_WHY = "on gfx950, hipBLASLt has no algorithm for the fused bf16 weight gradient of a linear layer with a bias"


def unfuse_biased_gradients(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    config = argument(args, kwargs, 0, "self")
    if not (config.gradient_accumulation_fusion and (config.add_bias_linear or config.add_qkv_bias)):
        return
    architecture = current_architecture()
    if architecture is None or architecture.name != "gfx950":
        return
    if settings := " and ".join(name for name in _NEED_THE_FUSION if getattr(config, name, None)):
        warn(PATCH.id, f"left gradient_accumulation_fusion on for {settings}, but the backward pass may fail: {_WHY}")
    else:
        config.gradient_accumulation_fusion = False
        warn(PATCH.id, f"turned gradient_accumulation_fusion off: {_WHY}")


PATCH = Patch(
    id="megatron-wgrad-fusion",
    summary="Do not fuse gradient accumulation for biased layers on gfx950",
    library=MEGATRON,
    releases=Releases(since="0.12.3", tested_through="0.21.0"),
    carry=Carry.NEVER,
    could_act=lambda: may_have_gpu(lambda architecture: architecture.name == "gfx950"),
    needs=ROCM,
    when="on gfx950, where a linear layer has a bias",
    evidence=Evidence.REPORTED,
    wraps={"megatron.core.transformer.transformer_config:TransformerConfig.__post_init__": unfuse_biased_gradients},
    symptom=(
        "On an MI350X or MI355X, Transformer Engine's backward pass raises `RuntimeError: Unable to find any suitable "
        "algorithms` for a model whose linear layers have a bias, such as Qwen2.5."
    ),
    cause=(
        "`gradient_accumulation_fusion` asks for a weight gradient with bf16 input, fp32 accumulation and a fused bias "
        "gradient. hipBLASLt has no algorithm for that on gfx950."
    ),
    log_patterns=(r"RuntimeError: Unable to find any suitable algorithms",),
    log_fits=lambda setup, message: setup.may_have("gfx950"),
    upstream="https://github.com/ROCm/TransformerEngine/pull/634",
)
