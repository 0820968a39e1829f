from hf_rocm_patches.engine import Library

DEEPSPEED = Library("deepspeed", package="deepspeed")
