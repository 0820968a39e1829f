from hf_rocm_patches.engine import Library

BITSANDBYTES = Library("bitsandbytes", package="bitsandbytes")
