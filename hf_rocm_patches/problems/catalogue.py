"""Every problem. Those that share a message stand in order of likelihood: by topic, and within a topic's file."""

import importlib

from hf_rocm_patches.problems import Problem

_TITLES = {
    "kernels": "Missing kernels",
    "operations": "Operations that fail",
    "quantization": "Quantization",
    "torch_build": "The build of torch",
    "wheels": "Packages from another build",
    "building": "Building extensions",
    "nvidia_only": "Code for NVIDIA only",
    "bitsandbytes": "bitsandbytes",
    "triton": "Triton",
    "libraries": "ROCm's libraries",
    "amdsmi": "amdsmi",
    "caches": "Caches",
    "miopen": "MIOpen",
    "attention": "Attention",
    "devices": "Devices and drivers",
    "masks": "Visible devices",
    "wsl": "WSL",
    "windows": "Windows",
    "desktops": "Desktops",
    "allocator": "The allocator",
    "rccl": "RCCL",
    "slingshot": "Slingshot",
    "forks": "Forked processes",
    "graphs": "Graphs",
    "faults": "Faults and hangs",
}


def _problems_in(topic: str) -> list[Problem]:
    module = importlib.import_module(f"{__package__}.{topic}")
    return [value for value in vars(module).values() if isinstance(value, Problem)]


TOPICS = {title: _problems_in(topic) for topic, title in _TITLES.items()}
PROBLEMS = {problem.id: problem for problems in TOPICS.values() for problem in problems}
