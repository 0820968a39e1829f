"""AMD's wheels for Windows."""

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Setup,
    Sign,
    confirmed,
    documented,
    generic,
    reported,
    rocm,
    unless,
    vague,
)
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.shared_messages import no_gpu, segfault

_ZLUDA = Sign(r"zluda")
_CRASHED_STARTING_HIP = Sign(
    r"most recent call first\):\n.{0,300}cuda.__init__\.py\W+line \d+ in (?:_lazy_init|is_available)"
)


def _without_libuv(setup: Setup) -> Remedy:
    note = (
        "Start the script with plain `python`, not with torchrun, whose store always asks for libuv. For several "
        "ranks, start each with RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set."
    )
    is_on_by_default = setup.torch and setup.torch.release < (2, 7)
    return Remedy(note, variables={"USE_LIBUV": "0"} if is_on_by_default else {})


WINDOWS_DRIVER_LISTS_NO_GPU = Problem(
    id="windows-driver-lists-no-gpu",
    summary="HIP finds no GPU on Windows",
    messages=[*no_gpu(), *rocm("No WDDM adapters found")],
    when="on Windows",
    applies=lambda setup: setup.system == "windows",
    cause="This Adrenalin driver does not offer the GPU to this ROCm, or HIP_VISIBLE_DEVICES hides it.",
    check="It is the driver if `Get-ChildItem Env:*VISIBLE_DEVICES` shows nothing.",
    remedy="Clear HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, and install the driver that the wheel's notes name.",
    sources=reported("ROCm/legacy-rocm-build#5871"),
)

NO_TORCH_DISTRIBUTED = Problem(
    id="no-torch-distributed",
    summary="This torch has no torch.distributed",
    messages=[
        *generic(
            "No module named 'torch._C._distributed_c10d'",
            "module 'torch._C' has no attribute '{_distributed_c10d|_c10d_init}'",
            "module 'torch.distributed' has no attribute '{is_initialized|init_process_group|get_rank}'",
            "module 'torch.distributed' has no attribute '{ReduceOp|ProcessGroup|group|Backend|Store|barrier}'",
        ),
        *generic(
            "module 'torch.distributed{|.rpc|.nn}' has no attribute",
            "Error: torch.distributed is not available",
            "cannot import name '…' from 'torch.distributed'",
            "'_OpNamespace' '{c10d|_c10d_functional}' object has no attribute",
            only=lambda setup: setup.system == "windows",
        ),
        *vague("cannot import name '{group|ReduceOp|ProcessGroup|Store|FileStore}' from 'torch.distributed'"),
    ],
    when="with AMD's wheels for Windows from before June 2026",
    cause="This torch was built without torch.distributed, as AMD's Windows wheels long were, and a library uses it.",
    check="`torch.distributed.is_available()` is False.",
    remedy=lambda setup: install_torch(
        setup, "AMD's newer wheels have it, with gloo. Or update or remove the library that imports it, often torchao."
    ),
    sources=documented("ROCm/TheRock!5694", "ROCm/TheRock#1179", "ROCm/flash-attention!171"),
)

NO_RCCL_ON_WINDOWS = Problem(
    id="no-rccl-on-windows",
    summary="Windows has no RCCL",
    messages=generic("Distributed package doesn't have NCCL built in"),
    when="on Windows",
    applies=lambda setup: setup.system == "windows",
    cause="The job asks for the nccl back end, and AMD's wheels for Windows have only gloo.",
    remedy='Pass backend="gloo" to init_process_group, or run on one GPU without a launcher.',
    sources=documented("ROCm/TheRock!5694", "ROCm/TheRock#1179"),
)

WINDOWS_HAS_NO_LIBUV = Problem(
    id="windows-has-no-libuv",
    summary="This torch's store for ranks was built without libuv",
    messages=generic("use_libuv was requested but PyTorch was {build|built} without libuv support"),
    when="on Windows",
    applies=lambda setup: "windows" in setup.systems,
    cause="The ranks' store asks for libuv, which this build of torch lacks. No variable stops torchrun's from asking.",
    remedy=_without_libuv,
    sources=documented(
        "pytorch/pytorch/blob/v2.13.0/torch/distributed/rendezvous.py",
        "pytorch/pytorch/blob/v2.13.0/torch/distributed/elastic/rendezvous/static_tcp_rendezvous.py",
    ),
)

WINDOWS_BLOCKS_DLL = Problem(
    id="windows-blocks-dll",
    summary="Windows blocks ROCm's unsigned DLLs",
    messages=generic("WinError 4551", "None, 4551)", "Application Control policy has blocked", "0xc0e90002"),
    when="on Windows 11, with Smart App Control or a company's policy",
    applies=lambda setup: "windows" in setup.systems,
    cause="Smart App Control, or another policy on programs, refuses a DLL that is not signed.",
    remedy="Ask the administrator to allow it, or use WSL. Turning Smart App Control off in Windows Security works "
    "too, but weakens the machine's protection, and turning it on again may need a new install of Windows.",
    sources=documented(
        "https://rocm.docs.amd.com/projects/radeon-ryzen/en/docs-7.1/docs/limitations/limitationsryz.html",
        "unslothai/unsloth#8847",
        "LykosAI/StabilityMatrix#1712",
    ),
)

WINDOWS_DLL_NOT_LOADED = Problem(
    id="windows-dll-not-loaded",
    summary="Windows cannot load one of torch's or ROCm's DLLs",
    messages=unless(
        "caffe2_nvrtc",
        vague('{WinError 126]|WinError 1114]|could not be found.}…Error loading "…" or one of its dependencies'),
    ),
    when="on Windows",
    applies=lambda setup: "windows" in setup.systems,
    cause="A DLL that torch needs is missing or does not start. Some of AMD's nightly wheels lacked one.",
    remedy=lambda setup: install_torch(
        setup,
        "This installs a released torch with its own ROCm. Also install Microsoft's Visual C++ Redistributable: some "
        "builds have needed Visual Studio's Build Tools too.",
    ),
    sources=reported("ROCm/TheRock#1309", "ROCm/TheRock#1155", "ROCm/TheRock!7027"),
)

ZLUDA_LACKS_HIP_SDK = Problem(
    id="zluda-lacks-hip-sdk",
    summary="ZLUDA does not find the HIP SDK",
    messages=generic('Error loading "…caffe2_nvrtc.dll', only=_ZLUDA),
    when="on Windows, with a CUDA torch under ZLUDA",
    applies=lambda setup: "windows" in setup.systems,
    cause="ZLUDA's stand-ins for CUDA's libraries need the HIP SDK's, which are not on PATH.",
    remedy="Install the HIP SDK that your ZLUDA was built for, add its bin folder to PATH, and open a new prompt.",
    sources=confirmed("patientx/ComfyUI-Zluda#5"),
)

WINDOWS_HAS_NO_SUCH_WHEEL = Problem(
    id="windows-has-no-such-wheel",
    summary="pytorch.org's ROCm wheels are only for Linux",
    messages=rocm(
        "torch==…+rocm… has no wheels with a matching platform",
        "No matching distribution found for torch==…+rocm",
        only=lambda setup: setup.system == "windows",
    ),
    when="on Windows, with install steps that were written for Linux",
    applies=lambda setup: "windows" in setup.systems,
    cause="That index has no ROCm build of torch for Windows, or none for this Python.",
    remedy=lambda setup: install_torch(setup, "AMD's own index has them."),
    sources=documented("Nerogar/OneTrainer#1381", "ROCm/TheRock/blob/main/RELEASES.md"),
)

WINDOWS_HIP_CRASHES_AT_START = Problem(
    id="windows-hip-crashes-at-start",
    summary="HIP crashes as it starts on Windows",
    messages=segfault(_CRASHED_STARTING_HIP),
    when="on Windows, in `torch.cuda.is_available()` or at the first tensor",
    applies=lambda setup: setup.system == "windows",
    cause="This build's HIP runtime crashes while it looks for GPUs. In the reports the build does not support the "
    "GPU, often an RX 6000, or is a faulty nightly, or does not go with the Adrenalin driver.",
    check="`python -c 'import torch; torch.ones(1).cuda()'` crashes too.",
    remedy=lambda setup: install_torch(
        setup, "This installs a released torch for this GPU. Also install the driver that its notes name."
    ),
    sources=reported("ROCm/TheRock#3892", "Comfy-Org/ComfyUI#13593", "Comfy-Org/ComfyUI#14931"),
)

WINDOWS_PATH_HAS_SPACE = Problem(
    id="windows-path-has-space",
    summary="ROCm's tools split a path at a space",
    messages=rocm("Unknown command line argument '…_rocm_sdk_"),
    when="on Windows, where the path of the Python environment has a space",
    applies=lambda setup: "windows" in setup.systems,
    cause="The launchers of ROCm's tools, such as offload-arch, pass their own path on unquoted.",
    remedy="Make the environment in a folder whose path has no space.",
    sources=documented("pytorch/pytorch#197897"),
)

WINDOWS_CANNOT_MAP_CHECKPOINT = Problem(
    id="windows-cannot-map-checkpoint",
    summary="Windows cannot map a large checkpoint",
    messages=generic(
        "{OSError|WinError|os error} 1450",
        "ERROR_NO_SYSTEM_RESOURCES",
    ),
    when="on Strix Halo, on Windows",
    applies=lambda setup: "windows" in setup.systems and setup.may_have("gfx1151"),
    cause="Mapping tens of gigabytes of safetensors files exhausts Windows' paged pool, however much memory is free.",
    remedy="Pass disable_mmap=True to from_pretrained, which needs transformers 5.6 or later.",
    sources=documented("amd/playbooks!659"),
)
