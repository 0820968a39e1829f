from hf_rocm_patches.engine import Library

DIFFUSERS = Library("diffusers", package="diffusers")
