"""What two topics say of Strix Halo."""

from hf_rocm_patches.problems.common.setup import Setup

# https://rocm.docs.amd.com/en/docs-7.14.0/reference/system-optimization/rdna3-5.html
KERNELS_WITH_FIXES = "Linux 6.18.4 or later, or Ubuntu's HWE kernel from 6.17.0-19 or its OEM kernel from 6.14.0-1018"


def is_strix_halo_on_linux(setup: Setup) -> bool:
    return setup.has("gfx1151") and setup.system == "linux"
