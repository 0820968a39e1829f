from hf_rocm_patches.engine import Library

ACCELERATE = Library("accelerate", package="accelerate", oldest_supported="1.6.0")
