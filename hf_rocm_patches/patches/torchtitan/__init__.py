from hf_rocm_patches.engine import Library

TORCHTITAN = Library("torchtitan", package="torchtitan", oldest_supported="0.1.0")
