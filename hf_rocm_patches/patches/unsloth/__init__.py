from hf_rocm_patches.engine import Library

UNSLOTH = Library("unsloth", package="unsloth")
