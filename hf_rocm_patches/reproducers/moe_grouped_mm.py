"""Qwen3-MoE with default settings, on a build whose grouped_mm does not work."""

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.moe import run_without_grouped_mm

REPRODUCER = Reproducer(run=run_without_grouped_mm, alongside=("moe-device-properties",))
