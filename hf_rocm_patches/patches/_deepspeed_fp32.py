"""The workaround that the DeepSpeed patches apply."""

from typing import Any

from hf_rocm_patches.engine import warn

KEY = "communication_data_type"


def enables_bf16(config: dict[str, Any]) -> bool:
    """As DeepSpeed reads it: the section has an older name too, and pydantic parses the flag."""
    section = config.get("bf16", config.get("bfloat16"))
    return isinstance(section, dict) and str(section.get("enabled")).lower() in ("true", "1", "yes", "on", "t", "y")


def communicate_in_fp32(config: dict[str, Any], patch_id: str) -> None:
    """`config` is accelerate's own copy. Any value that the user wrote stays, null included."""
    if KEY not in config:
        config[KEY] = "fp32"
        announce_fp32(patch_id)


def announce_fp32(patch_id: str) -> None:
    warn(
        patch_id,
        "DeepSpeed reduces gradients in fp32, since bf16 collectives on ROCm can turn weights to NaN. This doubles "
        f'gradient traffic. "{KEY}": "bf16" in your DeepSpeed config keeps bf16, and "fp32" ends this warning',
    )
