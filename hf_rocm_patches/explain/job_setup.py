"""Working out a job's set-up from the signs in its logs, and from this machine where they do not contradict it.

Each sign is a pattern of its own and starts with plain text, which keeps the search fast. A sign must not be something
that the other vendor's software prints in passing: NVIDIA's jobs mention "ROCm MI300+" and ROCR_VISIBLE_DEVICES, and
AMD's mention CUDA, NCCL and the A100.
"""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from functools import cache

from hf_rocm_patches.explain.logs.patterns import Pattern
from hf_rocm_patches.explain.logs.search import SearchedLog
from hf_rocm_patches.explain.logs.text import HINT_PREFIX
from hf_rocm_patches.hardware.architectures import REAL_ISAS
from hf_rocm_patches.hardware.packages import as_version
from hf_rocm_patches.hardware.products import architecture_of_product
from hf_rocm_patches.hardware.system import System
from hf_rocm_patches.problems import Setup, Sign
from hf_rocm_patches.problems.common.setup import EVERY_SYSTEM


@cache
def _signs(*sources: str) -> tuple[Pattern, ...]:
    return tuple(map(Pattern, sources))


_GFX = r"(gfx[0-9a-f]{3,4})(?![0-9a-z])"
_STATED_ARCHITECTURE = _signs(
    rf"arch\w* ?[:=] ?['\"]?{_GFX}", rf"error: cannot read .{{0,300}}lazy_{_GFX}", rf"when compiling for {_GFX}"
)
_MENTIONED_ARCHITECTURE = _signs(_GFX)
_RADEON = _signs(
    r"radeon(?<!with radeon)(?<!w/ radeon)((?:\(tm\))?[ \w]{0,24})",
    r"gpu: amd ryzen.{0,40} radeon([ \w]{0,24})",  # Elsewhere, this is only the processor's name.
)
_INSTINCT = _signs(r"mi(?<![a-z/]mi)(100|2[15]0x?|30[08][ax]|325x|35[05]x)(?![\w+/])", r"instinct mi(\d{3})")
_BY_SERIES = {"10": "gfx908", "21": "gfx90a", "25": "gfx90a", "30": "gfx942", "32": "gfx942", "35": "gfx950"}
_RX = _signs(r"rx ?(\d{4}) ?(?:xt|gre)")
_STRIX_HALO = _signs(r"strix halo", r"ryzen ai max")
_ROCM_RELEASE = _signs(r"\+rocm(\d{1,3}\.\d{1,3})", r"rocm(?: version)? ?[:= ] ?\(?(\d{1,3}(?:\.|, )\d{1,3})")
_TORCH_RELEASE = _signs(r"torch(?: version)?[:= ]{1,3}(\d\.\d+\.\d+[\w.]*\+[\w.]*\w)")
_OVERRIDE = _signs(r"hsa_override_gfx_version['\"]?[=:] ?['\"]?(\d+\.\d+\.\d+)")
_AMD = (
    *_RADEON,
    *_RX,
    *_INSTINCT,
    *_STRIX_HALO,
    *_ROCM_RELEASE,
    *_OVERRIDE,
    *_signs(r"\+rocm", r"rocm[-_]?\d+\.\d", r"rocm used to build pytorch ?: \d", r"/opt/rocm"),
    *_signs(r"platform rocm", r"is not supported on rocm", r"affinity on rocm", r"amd instinct", HINT_PREFIX),
    *_signs(r"\bhip (?:error|failure|out of memory|gpus|function failed|kernel errors)", r"hiperror[a-z]"),
    *_signs(r"\bhip(?: runtime)? version ?: ?\d", r"hip_visible_devices(?<!_hip_visible_devices)=\d"),
    *_signs(r"pytorch_hip_alloc_conf", r"amdhip64"),
    *_signs(r"torch_hip\.", r"c10_hip\.", r"aten[\\/].{0,60}[\\/]\bhip\b[\\/]", r"/hipify/src", r"\.hsaco"),
    *_signs(r"hipblas", r"rocblas", r"miopen(?:\(hip\)|status|:| error)", r"rccl(?: version|-net|/)"),
    *_signs(r"amd_serialize_kernel", r"torch_use_hip_dsa", r"triton error \[hip\]"),
    *_signs(r"hip(?:solver|sparse|fft)_status", r"hip_utils\.", r"libbitsandbytes_(?:rocm|hip)", r"current amd gpu"),
    *_signs(r"rock module", r"amd\\+rocm\\", r"gpus?(?: \d+)?: (?:\d ?x ?)?amd\b", r"device: amd\b"),
    *_signs(r"rocm/(?:pytorch|vllm|megatron)[\w-]*:", r"backend: (?:amd )?rocm", r"rocm error: ", r"using rocmflash"),
    *_signs(r"hiprtc", r"amdgcn-amd-amdhsa", r"llvm\.amdgcn", r"/comgr-", r"_rocm_sdk"),
    *_signs(r"\[aiter\] ", r"/aiter/jit", r"tritonamdgpu", r"libaotriton"),
    *_signs(r"backends.amd.compiler\.py\W+(?:line )?\d+\W+in [a-z]"),  # Triton imports it on any machine.
    *_signs(r"hip(?:caching|stream|guard|blas)\w*\.(?:cpp|h)\b", r"c10(?:::|/)hip\b"),
    *_signs(r"libhsa-runtime", r"hsa_status_error", r"amdgpu(?::|\.ids|\.so| \d{4}:)", r"/dev/kfd"),
)
_NVIDIA = _signs(
    r"nvidia[ -](?:titan|gb?[bh]?\d{2,3}|[abhltv]\d{1,4})[a-z]?\b",
    r"gpus?(?: \d+)?: (?:\d ?x ?)?nvidia",
    r"nvidia-smi \d",
    r"nvidia driver version ?: \d",
    r"nvidia (?:jetson|tegra|orin)",
    r"with cuda capability sm_\d",
    r"nvrm(?:: xid| version)",
    r"/dev/nvidia\d",
    r"cudadriverversion \d",
    r"geforce",
    r"quadro\b",
    r"rtx ?(?:pro |a)?\d{4}",
    r"tesla [a-z]\d(?!, v100)",  # Not the comment that unsloth's notebooks carry.
    r"00(?<=[abhv][128]00)[- ](?:sxm|pcie|nvl|\d\d ?gb)",
    r"gpu(?:s? ?[:=] ?|_)(?:\d ?x ?)?[abhv][128]00\b",
)
_WINDOWS: frozenset[System] = frozenset(["windows"])
_POSIX: frozenset[System] = frozenset(["linux", "wsl"])
# The first that is seen counts. Python's own paths and errors come before words, which a job's data may hold too.
_SYSTEMS: tuple[tuple[frozenset[System], tuple[Pattern, ...]], ...] = (
    (_WINDOWS, _signs(r"\\site-packages\\", r"dll load failed", r"\[winerror \d", r"windows fatal exception")),
    (frozenset(["wsl"]), _signs(r"wsl(?<![a-z]wsl)2?\b", r"/dev/dxg", r"librocdxg", r"/mnt/c/")),
    (_POSIX, _signs(r"/lib/python3\.\d+/", r"file \"/")),
    (
        _WINDOWS,
        _signs(
            r":\\(?<=\b[c-h]:\\)\\?\w\w",
            r"\.dll\b",
            r"\.pyd\b",
            r": windows(?:(?<=os: windows)|(?<=system: windows)|(?<=platform: windows))",
            r"winerror",
            r"windows(?: 1[01]\b|-1[01])",
        ),
    ),
    (_POSIX, _signs(r"-packages/", r"/home/", r"/opt/", r"\.so\b", r"core dumped")),
)


def patterns_of_setup(libraries: Iterable[str]) -> list[Pattern]:
    """What to search a log for, if `setup_in` is to read it."""
    groups = [_AMD, _NVIDIA, _STATED_ARCHITECTURE, _MENTIONED_ARCHITECTURE, _TORCH_RELEASE]
    groups += [signs for _, signs in _SYSTEMS]
    groups += [_signs(*sign.patterns) for sign in Sign.declared]
    groups += map(_release_of, libraries)
    return [pattern for group in groups for pattern in group]


def setup_in(logs: Sequence[SearchedLog], libraries: Iterable[str]) -> Setup:
    """What these logs say, taken together."""

    def captured(signs: Iterable[Pattern]) -> set[str]:
        return {value for log in logs for sign in signs for value in log.signs.get(sign, ())}

    mentioned = captured(_MENTIONED_ARCHITECTURE) & REAL_ISAS
    products = {
        *(architecture_of_product(f"Radeon{name}") for name in captured(_RADEON)),
        *(architecture_of_product(f"Radeon RX {number}") for number in captured(_RX)),
        *(_BY_SERIES.get(number[:2]) for number in captured(_INSTINCT)),
        "gfx1151" if captured(_STRIX_HALO) else None,
    }
    stated = {name for name in captured(_STATED_ARCHITECTURE) | products if name in REAL_ISAS and name}
    releases = sorted(captured(_ROCM_RELEASE[:1]) or captured(_ROCM_RELEASE))  # torch's own counts before the system's.
    major, minor = map(int, re.findall(r"\d+", releases[0])) if len(releases) == 1 else (0, 0)
    torches = captured(_TORCH_RELEASE)
    return Setup(
        amd=bool(mentioned or captured(_AMD)),
        nvidia=bool(captured(_NVIDIA)),
        # More names than a machine has kinds of GPU are a list of what some library was built for.
        architectures=frozenset(stated | (mentioned if len(mentioned) <= 2 else set())),
        systems=next((systems for systems, signs in _SYSTEMS if captured(signs)), EVERY_SYSTEM),
        rocm=(major, minor) if major else None,
        torch=as_version(min(torches)) if len(torches) == 1 else None,
        override=min(captured(_OVERRIDE), default=None),
        libraries={name: frozenset(filter(None, map(as_version, captured(_release_of(name))))) for name in libraries},
        signs=frozenset(sign for sign in Sign.declared if captured(_signs(*sign.patterns))),
    )


def completed(logged: Setup, here: Setup) -> Setup:
    """`logged`, with what it leaves open taken from this machine, unless the job ran on another."""
    other_gpus = logged.architectures and here.architectures and not here.has(*logged.architectures)
    if logged.nvidia or not here.amd or logged.systems.isdisjoint(here.systems) or (other_gpus and not here.override):
        return logged
    return dataclasses.replace(
        here,
        nvidia=here.nvidia and not logged.amd,
        architectures=here.architectures or logged.architectures,
        rocm=logged.rocm or here.rocm,
        torch=logged.torch or here.torch,
        libraries=logged.libraries,
        override=logged.override or here.override,
        signs=logged.signs,
        is_from_logs=True,
    )


def _release_of(library: str) -> tuple[Pattern, ...]:
    """As pip, `collect_env` and `transformers env` print it."""
    if library == "torch":  # Its name is in most lines, and one pass for it is enough.
        return _TORCH_RELEASE
    name = re.escape(library.lower())
    return _signs(rf"{name}(?<![\w-]{name})(?:==|-|`? version: | {{2,}})([0-9]{{1,9}}\.[0-9]{{1,9}}\.[0-9]{{1,9}})")
