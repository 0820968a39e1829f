"""Asks for bf16 in the DeepSpeed config alone."""

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.deepspeed_config import check_communication

REPRODUCER = Reproducer(run=lambda: check_communication("no", bf16={"enabled": True}))
