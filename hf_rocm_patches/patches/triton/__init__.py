from hf_rocm_patches.engine import Library

TRITON = Library(
    "triton",
    package="triton",
    oldest_supported="3.0.0",
    other_names=("triton-rocm", "pytorch-triton-rocm", "triton-windows"),
)
