from hf_rocm_patches.engine import Library

AXOLOTL = Library("axolotl", package="axolotl")
