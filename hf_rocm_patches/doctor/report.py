"""The Markdown file for a bug report."""

import collections
import platform
import re
from collections.abc import Iterable, Iterator, Sequence

from hf_rocm_patches import __version__
from hf_rocm_patches.doctor.anonymous import anonymous, without_values
from hf_rocm_patches.doctor.probes import ProbeResult
from hf_rocm_patches.doctor.variables import listed_variables, private_values
from hf_rocm_patches.engine.registry import registry
from hf_rocm_patches.hardware import torch_build, visible_gpus
from hf_rocm_patches.hardware.kernels import built_architectures
from hf_rocm_patches.hardware.packages import installed_release
from hf_rocm_patches.hardware.system import KERNEL_RELEASE, current_system, display_adapters, is_capture, text_of
from hf_rocm_patches.problems import Finding
from hf_rocm_patches.problems.common.installing import COMPANIONS

_PACKAGES = {
    *COMPANIONS,
    *("triton", "triton-windows", "rocm", "amdsmi", "transformers", "accelerate", "peft", "trl", "diffusers"),
    *("bitsandbytes", "deepspeed", "numpy"),
}


def report_text(findings: Sequence[Finding], probes: Sequence[ProbeResult] | None) -> str:
    """`probes` is None where they were not run."""
    private = private_values()

    def line(head: str, words: str, *below: str | None) -> str:
        """The head is ours, while the rest may quote a variable."""
        told = without_values("\n  ".join([words, *filter(None, below)]), private)
        return f"{head}: {told}" if told else head

    sections = {
        "Versions": _versions(),
        "GPUs": _gpus(),
        "Variables": listed_variables(),
        "Findings": [
            line(f"{it.severity}: {it.id}", it.message, it.remedy.for_shell(), it.remedy.note) for it in findings
        ],
        "Patches": [line(f"{it.id}: {it.state.value}", it.reason) for it in registry().status()],
    }
    if probes is not None:
        sections["Probes"] = [line(it.head, it.detail, it.remedy and f"passes with: {it.remedy}") for it in probes]
    body = "\n".join(f"### {title}\n\n{_block(lines)}\n" for title, lines in sections.items())
    return f"## hf_rocm_patches doctor\n\n{body}"


def _block(lines: Iterable[str]) -> str:
    """Fenced, so that nothing in it is taken for Markdown."""
    text = anonymous("\n".join(lines)) or "none"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _versions() -> Iterator[str]:
    yield f"hf_rocm_patches {__version__}"
    yield f"Python {platform.python_version()}"
    if is_capture():
        yield f"{current_system()}, from a capture"
    else:
        yield f"{current_system()} {text_of(KERNEL_RELEASE) or platform.version()}"
    if driver := text_of("sys/module/amdgpu/version"):
        yield f"amdgpu {driver}"
    if (build := torch_build()) is None:
        yield "torch is not installed"
    else:
        parts = {"torch": build.version, "HIP": build.hip, "ROCm": build.rocm, "CUDA": build.cuda}
        yield ", ".join(f"{name} {release}" for name, release in parts.items() if release)
    if built := built_architectures():
        yield f"torch has kernels for {', '.join(sorted(built))}"
    names = sorted(_PACKAGES | {patch.subject.name for patch in registry().patches.values()} - {"torch"})
    yield from (f"{name} {release}" for name in names if (release := installed_release(name)))


def _gpus() -> Iterable[str]:
    if (gpus := visible_gpus()) is None:
        return display_adapters() or ["unknown"]
    counts = collections.Counter((gpu.native_arch, gpu.arch) for gpu in gpus)
    return [
        f"{count} x {native or 'unknown'}" + ("" if reported == native else f" as {reported or 'unknown'}")
        for (native, reported), count in counts.items()
    ]
