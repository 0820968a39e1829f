"""Load Gemma3 on gfx1151. This shows that unsloth compiles it, not the NaN."""

from functools import partial

from hf_rocm_patches.reproducers import Reproducer
from hf_rocm_patches.reproducers.support.unsloth_compiler import check_gemma3_is_not_compiled

REPRODUCER = Reproducer(run=partial(check_gemma3_is_not_compiled, "gfx1151"))
