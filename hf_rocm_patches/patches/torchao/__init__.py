from hf_rocm_patches.engine import Library

TORCHAO = Library("torchao", package="torchao", oldest_supported="0.15.0")
