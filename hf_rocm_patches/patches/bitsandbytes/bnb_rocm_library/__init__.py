"""Before 0.50, bitsandbytes loads only the library that is named after HIP's exact version, and misspells some."""

import os
import re
from collections.abc import Callable

from hf_rocm_patches.engine import ROCM, Evidence, Patch, Releases, Target, warn
from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.patches.bitsandbytes import BITSANDBYTES


def get_cuda_version_string(original: Callable[..., str | None], /, *args: object, **kwargs: object) -> str | None:
    """The number in the library's file name."""
    named = original(*args, **kwargs)
    build = torch_build()
    hip = re.match(r"(\d+)\.(\d+)", build.hip or "") if build and not build.cuda else None
    if not (named and hip) or os.environ.get("BNB_ROCM_VERSION", "").strip() or named in (shipped := _shipped()):
        return named
    if (chosen := nearest(shipped, int(hip[1]), int(hip[2]))) is None:
        return named
    warn(
        PATCH.id,
        f"bitsandbytes has no libbitsandbytes_rocm{named}, so on HIP {hip[0]} it is given its rocm{chosen} library. "
        "bitsandbytes 0.50 does that by itself, and mends 4-bit kernels for AMD GPUs: upgrade if you can",
    )
    return chosen


def nearest(shipped: list[str], major: int, minor: int) -> str | None:
    """Within the major release, the newest that is not newer than HIP. A newer one can crash it."""
    fitting = [number for number in shipped if int(number[0]) == major and int(number[1:]) <= minor]
    return max(fitting, key=int, default=None)


def _shipped() -> list[str]:
    from bitsandbytes.consts import DYNAMIC_LIBRARY_SUFFIX, PACKAGE_DIR

    pattern = re.compile(rf"libbitsandbytes_rocm(\d\d+){re.escape(DYNAMIC_LIBRARY_SUFFIX)}")
    return [match[1] for name in os.listdir(PACKAGE_DIR) if (match := pattern.fullmatch(name))]


PATCH = Patch(
    id="bnb-rocm-library",
    summary="Load the nearest ROCm library that bitsandbytes ships",
    library=BITSANDBYTES,
    releases=Releases(since="0.47.0", fixed_in="0.50.0"),
    needs=ROCM,
    evidence=Evidence.SIMULATED,
    wraps={Target("bitsandbytes.cuda_specs:get_cuda_version_string", early=True): get_cuda_version_string},
    when="where the library that bitsandbytes names is missing",
    symptom=(
        "Importing bitsandbytes logs that a file such as `libbitsandbytes_rocm83.so` was not found, and the first "
        "quantized layer or 8-bit optimizer raises."
    ),
    cause=(
        "bitsandbytes names its library by ten times HIP's major version plus the minor, so HIP 7.13 becomes 83. It "
        "tries no other file, though it ships one for the same major release."
    ),
    # Only the misspelt names tell a log of this from one of a bitsandbytes that has no library at all.
    log_patterns=(r"Configured ROCm binary not found at .*libbitsandbytes_rocm8\d\.",),
    upstream="https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1890",
)
