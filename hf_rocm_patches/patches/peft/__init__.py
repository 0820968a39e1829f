from hf_rocm_patches.engine import Library

PEFT = Library("peft", package="peft")
