"""MIOpen, which does torch's convolutions, batch norms and RNNs."""

from hf_rocm_patches.hardware.miopen import UNDER_HOME
from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Setup,
    Sign,
    Weight,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    vague,
)
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.shared_messages import segfault
from hf_rocm_patches.problems.common.signs import BUILT_IN_MIOPEN_DATABASE, MIOPEN_SPOKE

_WITHOUT_MIOPEN = (
    "`torch.backends.cudnn.enabled = False` at the top of the script does without MIOpen, maybe more slowly."
)
_PATCH_EMBEDDINGS = (
    "The patches `conv3d-patch-embedding` and `conv3d-lora` keep the first layer of Qwen-VL and its relatives off "
    "MIOpen."
)
_COMPILE_FAILED = (
    "MIOpen…HIPRTC_ERROR_COMPILATION",
    "MIOpen…Code object build failed",
    "MIOpen…Error [{BuildOcl|BuildHip|BuildAsm}]",
    "MIOpen…Error [Do] 'amd_comgr_do_action",
)
_UNKNOWN_ERROR = rocm("miopenStatusUnknownError", weight=Weight.VAGUE)
_OPEN_FILES = Sign(r"too many open files")
_MIOPEN_STATUS = Sign(r"miopenstatus")
# As faulthandler prints frames, without a comma before `in`.
_CRASHED_IN_PATCH_EMBEDDING = Sign(
    r"in _conv_forward\n(?:.{0,300}\n){1,8}.{0,300}modeling_(?:qwen|glm4v)\w*\.py\W+line \d+ in "
)


def _install_headers(setup: Setup) -> Remedy:
    if setup.system == "windows":
        return Remedy(f"AMD has no settled fix for Windows. {_WITHOUT_MIOPEN}")
    return Remedy(
        f"Install the header's package: rocrand-dev, or the newest GCC's, such as libstdc++-12-dev. {_WITHOUT_MIOPEN}"
    )


def _replace_database(setup: Setup) -> Remedy:
    if setup.system == "windows":
        note = f"Install a newer torch, if deleting MIOpen's cache folder does not help. {_WITHOUT_MIOPEN}"
        return install_torch(setup, note)
    return Remedy(
        "This gives MIOpen fresh folders. To cure it for good, delete the old ones, by default ~/.cache/miopen and "
        "~/.config/miopen. If it still fails, the database is the wheel's own: install a newer torch.",
        folders=tuple(UNDER_HOME),
    )


MIOPEN_DATABASE_OUTDATED = Problem(
    id="miopen-database-outdated",
    summary="MIOpen's database is from another release",
    messages=rocm("accessing SQLite database: no such {column|table}", "miopenStatusInternalError"),
    when="with AMD's preview wheels for Windows, or a cache that an older MIOpen wrote",
    applies=BUILT_IN_MIOPEN_DATABASE.is_absent,
    cause="MIOpen opened a database that has the tables of another release.",
    check="MIOpen says `no such column` or `no such table`.",
    remedy=_replace_database,
    ran_on_rocm=True,
    sources=reported("ROCm/legacy-rocm-build#5441"),
)

MIOPEN_TOO_MANY_FILES = Problem(
    id="miopen-too-many-files",
    summary="MIOpen reaches the limit on open files",
    messages=[
        *rocm("MIOpen…Too many open files", "Error creating file <….fslock.…> for locking"),
        *rocm(*_COMPILE_FAILED, "miopenStatusUnknownError", only=_OPEN_FILES),
    ],
    when="in jobs with many shapes, where `ulimit -n` is low",
    applies=off_windows,
    cause="Some releases keep a file open for each kernel that MIOpen compiles, until the process may open no more.",
    check="The log says `Too many open files`, or MIOpen fails to make a lock after it has worked for a while.",
    remedy=Remedy(
        "This raises the limit as far as you may. Docker takes `--ulimit nofile=262144`.",
        command='ulimit -n "$(ulimit -Hn)"',
    ),
    ran_on_rocm=True,
    sources=reported("ROCm/MIOpen#2911", "ROCm/MIOpen#962", "ROCm/MIOpen#2223"),
)

MIOPEN_CANNOT_COMPILE = Problem(
    id="miopen-cannot-compile",
    summary="MIOpen cannot compile a kernel for this GPU",
    messages=[*rocm(*_COMPILE_FAILED, "v_add_f32 …row_bcast", "MIOpen…cannot compile inline asm"), *_UNKNOWN_ERROR],
    when="mostly in batch norm, on a Radeon or Ryzen that is newer than the ROCm release",
    cause="MIOpen compiles its kernels on first use, and this release's source does not compile for this GPU.",
    check="The compiler's error, just above, is not about a missing file.",
    remedy=f"A newer torch may mend it. {_WITHOUT_MIOPEN}",
    sources=documented("ROCm/rocm-libraries#2169", "ROCm/MIOpen!3796"),
)

MIOPEN_HEADERS_MISSING = Problem(
    id="miopen-headers-missing",
    summary="MIOpen's compiler does not find a header",
    messages=[
        *rocm(
            *_COMPILE_FAILED,
            "{comgr-|miopen_}…fatal error: '…' file not found",
            "'rocrand/rocrand_xorwow.h' file not found",
        ),
        *generic(
            "fatal error: '{type_traits|limits|utility|cstdint|cstddef|cmath|cstdlib|array}' file not found",
            only=MIOPEN_SPOKE,
        ),
        *_UNKNOWN_ERROR,
    ],
    when="on Windows, and on Linux without GCC's C++ headers",
    likelier=lambda setup: setup.system == "windows",
    cause="MIOpen compiles its kernels on first use, and a header that they include, of C++ or rocRAND, is not found.",
    check="The compiler's error, just above, is `'type_traits' file not found` or the like.",
    remedy=_install_headers,
    sources=reported("ROCm/MIOpen#2049", "ROCm/MIOpen#3956", "ROCm/legacy-rocm-build#6150", "pytorch/pytorch#160141"),
)

MIOPEN_NO_ALGORITHM = Problem(
    id="miopen-no-algorithm",
    summary="MIOpen has no algorithm for this operation",
    messages=[
        *rocm("No suitable algorithm was found to execute the required convolution"),
        *rocm("Convolution cannot be executed due to incorrect params", "No invoker was registered for convolution"),
        *rocm("miopenStatus{NotImplemented|BadParm|UnsupportedOp}"),
        *_UNKNOWN_ERROR,
    ],
    when="with large or three-dimensional convolutions, as in a video model's VAE, and with LSTMs",
    cause="None of MIOpen's algorithms can do this convolution or RNN on this GPU, at this size and in the free "
    "memory.",
    check="MIOpen says `No suitable algorithm was found`, or smaller inputs work.",
    remedy=f"Use smaller inputs, as tiled decoding does. {_WITHOUT_MIOPEN} {_PATCH_EMBEDDINGS}",
    mended_by=("conv3d-patch-embedding", "conv3d-lora"),
    sources=reported("ROCm/TheRock#798", "ROCm/rocm-libraries#1599", "pytorch/pytorch#189618"),
)

MIOPEN_PATCH_EMBEDDING_CRASHES = Problem(
    id="miopen-patch-embedding-crashes",
    summary="MIOpen crashes in a vision model's first layer",
    messages=segfault(),
    when="in Qwen-VL, GLM-4V and their relatives, where faulthandler's traceback ends in a convolution",
    applies=_CRASHED_IN_PATCH_EMBEDDING,
    cause="The model's first layer is a Conv3d over thousands of patches, a shape that MIOpen crashes on.",
    check="The job dies at its first image, and text alone works.",
    remedy=Remedy(
        f"{_PATCH_EMBEDDINGS} This shows whether they are on. {_WITHOUT_MIOPEN}", command="hf-rocm-patches status"
    ),
    mended_by=("conv3d-patch-embedding", "conv3d-lora"),
    sources=reported("ROCm/TheRock#7753", "Comfy-Org/ComfyUI!14215"),
)

MIOPEN_WINOGRAD_REJECTED = Problem(
    id="miopen-winograd-rejected",
    summary="The GPU rejects one of MIOpen's convolution kernels",
    messages=rocm("HSA_STATUS_ERROR_INVALID_ISA"),
    when="in fp16 convolutions on gfx1103 and gfx1152, such as the Radeon 780M and 860M, around ROCm 7.2",
    applies=lambda setup: setup.may_have("gfx1103", "gfx1152"),
    likelier=lambda setup: setup.has("gfx1103", "gfx1152") and not setup.override,
    cause="MIOpen picks a Winograd kernel that this integrated GPU cannot run.",
    check="HSA_OVERRIDE_GFX_VERSION is not set, and the job dies in a convolution.",
    remedy=Remedy("This leaves out that one kernel.", variables={"MIOPEN_DEBUG_AMD_WINOGRAD_FURY_RXS_F2X3": "0"}),
    probes=("convolution",),
    sources=confirmed("ROCm/TheRock#3044", "ROCm/TheRock#2579"),
)

MIOPEN_SLOW_SEARCH = Problem(
    id="miopen-slow-search",
    summary="MIOpen spends minutes on choosing an algorithm",
    messages=rocm(
        "MIOpen…Searching the best solution",
        "MIOpen…[IsEnoughWorkspace]…provided ptr: {0|0000000000000000} size: 0",
        weight=Weight.WARNING,
    ),
    when="the first time that each shape of convolution runs, above all with `cudnn.benchmark` on a Radeon",
    cause="MIOpen tries out algorithms for each new shape of convolution, and all of them under `cudnn.benchmark`.",
    check="Convolutions stall or are slow. If they are not, the warning is harmless.",
    remedy=Remedy(
        f"Also leave `torch.backends.cudnn.benchmark` off. {_PATCH_EMBEDDINGS}", variables={"MIOPEN_FIND_MODE": "FAST"}
    ),
    mended_by=("conv3d-patch-embedding", "conv3d-lora"),
    probes=("convolution",),
    sources=confirmed("unslothai/unsloth#11636", "pytorch/pytorch!145294", "ROCm/rocm-libraries#4071"),
)

MIOPEN_CALL_FAILS = Problem(
    id="miopen-call-fails",
    summary="MIOpen fails",
    messages=[
        *rocm("miopenStatusInternalError"),
        *_UNKNOWN_ERROR,
        *vague("Error: miopenStatus…", "MIOpen…Error [FindSolutionImpl] Search failed"),
        *vague("MIOpen Error: ", only=_MIOPEN_STATUS.is_absent),
    ],
    when="in convolutions, batch norms and RNNs",
    cause="MIOpen could not run this operation, for a reason that the message alone does not settle.",
    check="No other cause fits, and the job runs without MIOpen.",
    remedy=f"{_WITHOUT_MIOPEN} With MIOPEN_LOG_LEVEL=5, MIOpen says more.",
    sources=reported("ROCm/TheRock#2524", "ROCm/rocm-libraries#1860"),
)
