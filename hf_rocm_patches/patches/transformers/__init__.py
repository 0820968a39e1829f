from hf_rocm_patches.engine import Library

TRANSFORMERS = Library("transformers", package="transformers", oldest_supported="4.55.0")
