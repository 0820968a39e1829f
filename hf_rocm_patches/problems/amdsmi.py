"""amdsmi, through which torch, vLLM and Ray count and watch GPUs."""

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Sign,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    vague,
)
from hf_rocm_patches.problems.common.signs import RAY

_MATCHING = "/opt/rocm/share/amd_smi has the one for a system's ROCm: copy that folder, and `pip install` the copy."
_SERVING = Sign(r"vllm", r"sglang")


AMDSMI_MISMATCH = Problem(
    id="amdsmi-mismatch",
    summary="The amdsmi package is missing, or does not match ROCm's library",
    messages=[
        *rocm("undefined symbol: amdsmi_…", "KeyError: 'libamd_smi.so", "name 'amdsmi' is not defined"),
        *generic("AssertionError: Invalid device id", only=off_windows),
        *vague("OSError: …libamd_smi.so…: {cannot open shared object file|undefined symbol}"),
    ],
    when="where the amdsmi package is installed, or pynvml is without it",
    cause="torch counts GPUs through the amdsmi package, which here is missing or does not go with the ROCm library "
    "that is loaded.",
    check="`torch.cuda.device_count()` fails or is 0, while `torch._C._cuda_getDeviceCount()` is right.",
    remedy=lambda setup: Remedy(
        "torch works without amdsmi and pynvml. vLLM and Ray find no GPU without amdsmi, so for them install the "
        f"release of your ROCm instead. {_MATCHING}",
        command="" if RAY(setup) or _SERVING(setup) else "python -m pip uninstall -y amdsmi pynvml nvidia-ml-py",
    ),
    sources=confirmed("RLinf/RLinf!1507", "pytorch/pytorch#186516", "pytorch/pytorch#133259"),
)

AMDSMI_FINDS_NO_GPU = Problem(
    id="amdsmi-finds-no-gpu",
    summary="A library needs amdsmi, and gets no GPU from it",
    messages=[
        *generic("Failed to infer device type", only=lambda setup: setup.system == "linux"),
        *rocm("amdsmi does not seem to be installed", "amdsmi driver can't be loaded"),
    ],
    when="in vLLM, and in torch's functions that watch the GPU",
    applies=off_windows,
    cause="The library asks the amdsmi package for the GPUs, and that is missing, fails, or sees none.",
    check="The command below prints 0 or fails. If it prints the number of GPUs, the library is not a ROCm build.",
    remedy=Remedy(
        f"If the package is missing: {_MATCHING} If it sees no GPU, run `hf-rocm-patches doctor`.",
        command='python -c "import amdsmi as a; a.amdsmi_init(); print(len(a.amdsmi_get_processor_handles()))"',
    ),
    sources=documented("vllm-project/vllm/blob/main/vllm/platforms/__init__.py", "vllm-project/vllm#10653"),
)

AMDSMI_LACKS_METRIC = Problem(
    id="amdsmi-lacks-metric",
    summary="amdsmi cannot read a figure from this GPU",
    messages=vague(
        "AmdSmiLibraryException: Error code: …AMDSMI_STATUS_{NOT_SUPPORTED|UNEXPECTED_DATA|UNEXPECTED_SIZE}"
    ),
    when="on virtual GPUs and integrated ones",
    cause="This GPU or its driver does not give amdsmi what it asked for, such as the load or the power, and the "
    "caller does not expect that.",
    remedy="Turn off the GPU monitoring in the traceback, or catch AmdSmiLibraryException around it.",
    sources=reported("pytorch/pytorch#171213"),
)
