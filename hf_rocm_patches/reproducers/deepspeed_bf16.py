"""Asks for bf16 through `mixed_precision`."""

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.deepspeed_config import check_communication

REPRODUCER = Reproducer(run=lambda: check_communication("bf16"))
