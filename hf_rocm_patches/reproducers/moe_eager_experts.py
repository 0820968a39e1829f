"""The job of moe-grouped-mm, on the releases before its fallback. That patch takes over where this one retires."""

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.moe import run_without_grouped_mm

REPRODUCER = Reproducer(run=run_without_grouped_mm, alongside=("moe-grouped-mm", "moe-device-properties"))
