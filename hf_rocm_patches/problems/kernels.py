"""A GPU that gets code which it cannot run, or none."""

import os
from collections.abc import Iterator, Mapping

from hf_rocm_patches.hardware import Gpu, is_rocm_available, visible_gpus
from hf_rocm_patches.hardware.architectures import (
    REAL_ISAS,
    is_integrated,
    is_small_integrated,
    isa_name,
    same_generation,
)
from hf_rocm_patches.hardware.kernels import built_architectures, has_kernels
from hf_rocm_patches.hardware.machine import amd_adapters, working_architectures
from hf_rocm_patches.hardware.masks import HIP, after_hip_mask, after_rocr_mask, hip_mask, mask_for
from hf_rocm_patches.hardware.overrides import OVERRIDE, override_variable, own_variable, parse_override
from hf_rocm_patches.hardware.packages import hip_major
from hf_rocm_patches.hardware.products import architecture_of_product, is_nameless_integrated
from hf_rocm_patches.hardware.topology import Topology
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    Sign,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    setting,
    vague,
)
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.problem import PROBES
from hf_rocm_patches.problems.common.shared_messages import (
    gpu_hang,
    memory_fault,
    no_code_for_gpu,
    no_code_in_any_words,
    no_code_in_libraries,
    no_gpu,
    segfault,
)
from hf_rocm_patches.problems.common.signs import HOST_LIBRARIES

_DESKTOP_GRAPHICS = "gfx1036"  # In Ryzens that mostly sit beside a graphics card.
# Not the loader of bitsandbytes, whose traceback is only logged and may stand above torch's own error.
_BITSANDBYTES = tuple(f"bitsandbytes.{part}" for part in ("functional", "backends", "autograd", "nn", "optim"))
_EXTENSIONS = (
    *_BITSANDBYTES,
    *("flash_attn", "xformers", "vllm._custom_ops", "torchvision.ops", "apex", "transformer_engine", "aiter"),
    *("sgl_kernel", "deepspeed.ops", "exllamav2", "mamba_ssm.ops", "causal_conv1d"),
)
_BITSANDBYTES_LACKS_KERNEL = "Error {invalid device function|no kernel image is available}… at line … in file …ops"
# By native architecture. Only on plain Linux, for a torch that lacks the GPU's kernels.
WORKING_OVERRIDES = {
    **{f"gfx{number}": "10.3.0" for number in range(1031, 1037)},  # RDNA2 has one instruction set.
    "gfx1151": "11.0.0",  # https://github.com/pytorch/pytorch/issues/164346
}
_WITHOUT_RCCL = ("gfx1103", "gfx1150", "gfx1152", "gfx1153")  # https://github.com/ROCm/TheRock/issues/150
_RCCL_FAILED = Sign(r"hip failure:? 'invalid", r"nccl error", r"ncclunhandledcudaerror")
_AS_GFX1030 = {OVERRIDE: "10.3.0"}
_HAS_TRAINED = Sign(r"loss['\"]?(?:: |=)['\"]?\d")
_MALFORMED_OVERRIDE = Sign(
    r"hsa_override_gfx_version=['\"]?(?:\d+(?:\.\d+)?|gfx\w+)?['\"]?$",
    here=lambda: OVERRIDE in os.environ and not parse_override(os.environ[OVERRIDE]),
)


def _detect_missing_kernels(setup: Setup) -> Iterator[Finding]:
    if (built := built_architectures()) is None:
        return
    working = working_architectures(topology := setup.topology)
    if topology is None:
        lacking = [name for name in working if name and name not in built]
        # Without HIP's order, there is no telling which GPUs a mask leaves.
        if lacking and (lacking == working or not hip_mask(os.environ)):
            yield Finding("error", f"{_lack(setup, ', '.join(lacking), built)}.", install_torch(setup))
        return
    gpus = [gpu for gpu in visible_gpus() or [] if gpu.arch and gpu.native_arch in working and gpu.arch not in built]
    for kind in dict.fromkeys((gpu.native_arch, gpu.arch) for gpu in gpus):
        alike = [gpu for gpu in gpus if (gpu.native_arch, gpu.arch) == kind]
        message = _lack(setup, str(alike[0].arch), built)
        if variable := override_variable(alike[0], topology, os.environ):
            message += f"; {setting(variable)} gives this {alike[0].native_arch} that name"
        if _runs_as_gfx1030(built, setup, topology):
            remedy = Remedy(f"Or install a torch with its own: `{install_torch(setup).for_shell()}`", _AS_GFX1030)
            yield Finding("error", f"{message}.", remedy, mended_by="sibling-chip")
        else:
            yield Finding("error", f"{message}.", _kernels_for(alike, variable, built, setup, topology))


def _runs_as_gfx1030(built: frozenset[str], setup: Setup, topology: Topology) -> bool:
    """Whether a job may set the override unasked. It renames every GPU, so none may be the worse for it."""
    names = {gpu.native_arch or "unknown" for gpu in visible_gpus() or []}
    are_siblings = all(name == "gfx1030" or (name.startswith("gfx103") and name not in built) for name in names)
    has_card = setup.nvidia or not all(is_integrated(gpu.native_arch) for gpu in topology.gpus)
    is_idle_graphics = all(map(is_integrated, names)) and (has_card or topology.forbidden_nodes)
    is_chosen = any(name.startswith(OVERRIDE) for name in os.environ)
    return "gfx1030" in built and are_siblings and not is_idle_graphics and not is_chosen


def _lack(setup: Setup, names: str, built: frozenset[str]) -> str:
    others = f"only for {', '.join(sorted(built))}" if built else "since no amd-torch-device package is installed"
    return f"torch {setup.torch} has no kernels for {names}, {others}"


def _kernels_for(
    gpus: list[Gpu], variable: str | None, built: frozenset[str], setup: Setup, topology: Topology
) -> Remedy:
    native, unset = gpus[0].native_arch or "", (variable,) if variable else ()
    if variable and native in built:
        return Remedy(unset=unset)
    install, value = install_torch(setup)._replace(unset=unset), WORKING_OVERRIDES.get(native, "")
    if not (version := parse_override(value)) or isa_name(*version) not in built:
        return install
    alone = all(gpu.native_arch == native for gpu in visible_gpus() or [])
    names = [variable or OVERRIDE] if alone else [own_variable(gpu, topology) for gpu in gpus]
    if native == "gfx1151":  # It has sound wheels of its own, while RDNA2's smaller chips run gfx1030's code as it is.
        stopgap = " and ".join(f"{name}={value}" for name in names)
        return install._replace(note=f"{install.note} Or, as a stopgap, set {stopgap}".strip())
    return Remedy(f"Or install a torch with its own: `{install.for_shell()}`", variables=dict.fromkeys(names, value))


def _get_kernels(setup: Setup) -> Remedy:
    if _RCCL_FAILED(setup) and setup.has(*_WITHOUT_RCCL):
        return Remedy('AMD builds no RCCL for this GPU. Run without a launcher, or with backend="gloo".')
    values = {WORKING_OVERRIDES.get(name, "") for name in setup.architectures}
    has_own_kernels = setup.has("gfx1151") and (setup.rocm or (0, 0)) >= (7, 0)
    if len(values) != 1 or "" in values or setup.system != "linux" or setup.override or has_own_kernels:
        note = "Install a torch that has this GPU's kernels. `hf-rocm-patches doctor` says which the installed one has."
        return install_torch(setup, note)
    note = "This runs a sister GPU's kernels, as a stopgap. `hf-rocm-patches doctor` names a torch that has its own."
    return Remedy(note, variables={OVERRIDE: values.pop()})


def _detect_integrated_gpu(setup: Setup) -> Iterator[Finding]:
    if setup.system != "linux":
        yield from _detect_integrated_by_name(setup)
    left = after_rocr_mask(setup.topology.usable_gpus if setup.topology else [], os.environ)
    visible = after_hip_mask(left, os.environ)
    integrated = [gpu for gpu in visible if is_integrated(gpu.native_arch)]
    if integrated and any(is_integrated(gpu.native_arch) is False for gpu in visible):
        message = (
            f"GPU {visible.index(integrated[0])} is an integrated {integrated[0].native_arch} beside a discrete GPU, "
            "and torchrun and a script's own choice of GPU can put work on it."
        )
        large = next((gpu for gpu in integrated if not is_small_integrated(gpu.native_arch)), None)
        note = f"Or {left.index(large)}, for the {large.native_arch} and its larger memory." if large else ""
        discrete = [gpu for gpu in visible if gpu not in integrated]
        yield Finding("warning", message, Remedy(note, mask_for(HIP, discrete, left, os.environ)))


def _detect_integrated_by_name(setup: Setup) -> Iterator[Finding]:
    kinds = {
        name: is_nameless_integrated(name) or is_integrated(architecture_of_product(name)) for name in amd_adapters()
    }
    integrated = [name for name in kinds if kinds[name]]
    if integrated and False in kinds.values() and is_rocm_available() and not hip_mask(os.environ):
        message = (
            f"{integrated[0]} is an integrated GPU beside a discrete one. HIP may list it first, and torch then puts "
            "work on it, or fails for lack of its kernels."
        )
        lister = "hipInfo" if setup.system == "windows" else "rocminfo"
        remedy = Remedy(f"Do this if {lister} lists the discrete GPU second.", variables={HIP: "1"})
        # Under WSL, some runtimes do not list the integrated GPU at all.
        yield Finding("warning" if setup.system == "windows" else "info", message, remedy)


def _detect_wrong_override(setup: Setup) -> Iterator[Finding]:
    topology = setup.topology
    for variable in sorted(name for name in os.environ if name.rstrip("_0123456789") == OVERRIDE):
        usable = topology.usable_gpus if topology else []
        affected = [gpu for gpu in usable if topology and override_variable(gpu, topology, os.environ) == variable]
        if (version := parse_override(os.environ[variable])) is None:
            message = f"{setting(variable)} is not three decimal numbers, such as 11.0.0 or 9.0.10"
            message += ", which leaves HIP with no GPU." if affected else "."
            yield Finding("error" if affected else "warning", message, Remedy(unset=(variable,)))
        elif topology and affected:
            visible = after_hip_mask(after_rocr_mask(usable, os.environ), os.environ)
            natives = {own_variable(gpu, topology): gpu.native_arch for gpu in affected if gpu in visible}
            yield from _check_isa(variable, isa_name(*version), [gpu.native_arch for gpu in affected], natives)
        elif variable == OVERRIDE and setup.system == "wsl" and len(names := working_architectures(None)) == 1:
            yield from _check_isa(variable, isa_name(*version), names, {variable: names[0]})


def _check_isa(
    variable: str, name: str | None, present: list[str | None], visible: Mapping[str, str | None]
) -> Iterator[Finding]:
    """`visible` has the native architecture of each GPU in use, by the variable that would rename it alone."""
    if name is None or name not in {*REAL_ISAS, *present}:
        message = f"{setting(variable)} names no known architecture, and HIP drops a GPU whose architecture it lacks."
        yield Finding("warning", message, Remedy(unset=(variable,)))
        return
    natives = {own: native for own, native in visible.items() if native}
    if misfits := dict.fromkeys(native for native in natives.values() if not same_generation(name, native)):
        message = f"{setting(variable)} runs {name} code on {', '.join(misfits)}, which is of another generation."
        # Other GPUs may rely on it.
        relying = [own for own, native in natives.items() if native not in misfits and native != name]
        kept = dict.fromkeys(relying, os.environ[variable].strip())
        yield Finding("error", message, Remedy(unset=(variable,), variables=kept))
    elif "gfx1151" in natives.values() and name != "gfx1151" and (hip_major() or 0) >= 7 and has_kernels("gfx1151"):
        message = (
            f"{setting(variable)} runs {name} code on gfx1151, which this torch has kernels of its own for. "
            "On ROCm 7 and later, reports blame it for crashes."
        )
        yield Finding("warning", message, Remedy(unset=(variable,)))


def _override_is_faulted(setup: Setup) -> bool:
    return bool(WRONG_GFX_OVERRIDE.detected(setup))


def _architecture_variables(setup: Setup) -> dict[str, str]:
    names = ";".join(sorted(setup.architectures))
    return {"PYTORCH_ROCM_ARCH": names, "GPU_ARCHS": names} if names else {}


def _has_doubtful_override(setup: Setup) -> bool:
    version = parse_override(setup.override or "")
    is_harmless = version and setup.has(isa_name(*version) or "")
    is_rdna2_stand_in = setup.override == "10.3.0" and setup.may_have(*WORKING_OVERRIDES.keys() - {"gfx1151"})
    return _override_is_faulted(setup) or bool(version and not is_harmless and not is_rdna2_stand_in)


def _may_have_idle_integrated_gpu(setup: Setup) -> bool:
    if setup.has_mixed_gpus or (setup.has(_DESKTOP_GRAPHICS, "gfx90c") and not setup.is_here):
        return True
    sees_all_gpus = setup.is_here and setup.architectures and setup.system == "linux"
    return not (sees_all_gpus or setup.is_instinct or any(map(is_integrated, setup.architectures)))


def _surely_lacks_kernels(setup: Setup) -> bool:
    """Before ROCm 7.9 no wheel had these GPUs' kernels, and some crash instead of saying so."""
    never_built = {"gfx90c", *WORKING_OVERRIDES} - {"gfx1151"}
    is_old = setup.system == "linux" and (setup.rocm or (0, 0)) < (7, 9)
    has_only_those = bool(setup.architectures) and setup.architectures <= never_built
    return bool(NO_KERNELS.detected(setup)) if setup.is_here else has_only_those and is_old and not setup.override


def _predates_the_gpu(setup: Setup) -> bool:
    """The runtime in such a wheel does not list the GPU at all."""
    return setup.has("gfx950") and setup.rocm is not None and setup.rocm < (7, 0)


def _runs_only_by_override(setup: Setup) -> bool:
    """Reports of these GPUs on ROCm 6 depend on an override, so that taking it away is no cure by itself."""
    return setup.has("gfx1102", "gfx1150") and setup.rocm is not None and setup.rocm < (7, 0)


NO_KERNELS = Problem(
    id="no-kernels",
    summary="torch has no kernels for this GPU",
    messages=[
        *no_code_for_gpu(),
        *no_code_in_libraries(),
        *segfault(lambda setup: _surely_lacks_kernels(setup) and not _HAS_TRAINED(setup)),
        *no_gpu(_predates_the_gpu),
        *rocm("HSA_STATUS_ERROR_INVALID_ISA", only=_runs_only_by_override),
        *no_code_in_any_words(),
        *vague(
            "rocBLAS warning: No paths matched",
            "{Missing CO for these ISAs|Cannot find CO in the bundle|kpack_load_code_object failed}",
            "Cannot read …TensileLibrary…",
            "rocBLAS error: {Could not initialize Tensile host|Could not initialize Tensile library|"
            "No Tensile solution found}",
            only=HOST_LIBRARIES.is_absent,
        ),
    ],
    when="on any GPU that the installed wheel was not built for",
    likelier=_predates_the_gpu,
    cause="This build of torch, or the rocBLAS in it, has no kernels for the GPU's architecture.",
    check="The GPU's gfx name is not in `torch.cuda.get_arch_list()`, or not among the files that rocBLAS lists.",
    detect=_detect_missing_kernels,
    finding_id="torch-kernels",
    remedy=_get_kernels,
    mended_by=("sibling-chip",),
    probes=PROBES,
    ran_on_rocm=True,
    sources=documented(
        "pytorch/pytorch#179865",
        "pytorch/pytorch#164346",
        "ROCm/legacy-rocm-build#2061",
        "AUTOMATIC1111/stable-diffusion-webui#15434",
    ),
)

INTEGRATED_GPU_IN_THE_WAY = Problem(
    id="integrated-gpu-in-the-way",
    summary="The processor's own graphics are visible beside the graphics card",
    messages=[
        *no_code_for_gpu(),
        # These name the GPU that they are about.
        *no_code_in_libraries(lambda setup: setup.has_mixed_gpus or setup.may_have(_DESKTOP_GRAPHICS, "gfx90c")),
        *rocm("hipIpc{Get|Open}MemHandle…{failed|invalid}", only=lambda setup: setup.has_mixed_gpus),
        *vague("hip_global.cpp…Module not initialized"),
        *segfault(lambda setup: setup.has_mixed_gpus),
    ],
    when="on a Ryzen with graphics of its own and a Radeon card",
    applies=_may_have_idle_integrated_gpu,
    likelier=lambda setup: setup.has_mixed_gpus or setup.has(_DESKTOP_GRAPHICS) or setup.has_kernels,
    cause="HIP also sees the integrated GPU, for which torch has no kernels. That can break the card too.",
    check="`torch.cuda.device_count()` is one more than the number of cards.",
    detect=_detect_integrated_gpu,
    on_any_torch=True,
    finding_id="integrated-gpu",
    remedy=Remedy(
        "Show HIP only the card: set HIP_VISIBLE_DEVICES to its number, counted from 0. On Windows it is often 1. If "
        "that is not enough, turn the integrated GPU off in the BIOS. The patches `igpu-device-map`, `igpu-trainer` "
        "and `igpu-launch` keep only automatic device maps, Trainer and, where it is listed last, `accelerate launch` "
        "off the integrated GPU.",
        command='python -c "import torch.cuda as c; print([c.get_device_name(n) for n in range(c.device_count())])"',
    ),
    mended_by=("igpu-device-map", "igpu-trainer", "igpu-launch"),
    ran_on_rocm=True,
    sources=confirmed("ROCm/TheRock#5543", "pytorch/pytorch#119637", "ROCm/pytorch#2241"),
)

WRONG_GFX_OVERRIDE = Problem(
    id="wrong-gfx-override",
    summary="HSA_OVERRIDE_GFX_VERSION makes the GPU run another GPU's code",
    messages=[
        *rocm("HSA_STATUS_ERROR_{INVALID_ISA|ILLEGAL_INSTRUCTION}", "HSA_OVERRIDE_GFX_VERSION … is invalid"),
        *no_code_for_gpu(lambda setup: bool(setup.override) or _has_doubtful_override(setup)),
        *no_code_in_libraries(_has_doubtful_override),
        *no_gpu(lambda setup: _MALFORMED_OVERRIDE(setup) or _override_is_faulted(setup)),
        *memory_fault(_has_doubtful_override),
        *gpu_hang(_has_doubtful_override),
        *segfault(_has_doubtful_override),
    ],
    when="on Linux, where the variable is set",
    applies=lambda setup: off_windows(setup) and (bool(setup.override) or not setup.is_instinct),
    likelier=lambda setup: _has_doubtful_override(setup) or _MALFORMED_OVERRIDE(setup),
    cause=f"{OVERRIDE} has the GPU run kernels that were compiled for another, with instructions that it may lack. "
    "Empty or malformed, it leaves no GPU at all.",
    check=f"`env | grep {OVERRIDE}` prints a line. Some launch scripts set it.",
    detect=_detect_wrong_override,
    on_any_torch=True,
    conclusive=lambda setup: setup.is_the_job and setup.can_open_gpu,
    finding_id="gfx-override",
    remedy=Remedy(
        "If torch then has no kernels for the GPU, see `hf-rocm-patches explain no-kernels`. It renames every GPU, so "
        "where one needs it, hide the others with ROCR_VISIBLE_DEVICES.",
        unset=(OVERRIDE,),
    ),
    ran_on_rocm=True,
    sources=reported(
        "likelovewant/ROCmLibs-for-gfx1103-AMD780M-APU#37",
        "AUTOMATIC1111/stable-diffusion-webui#9283",
        "ROCm/legacy-rocm-build#5824",
    ),
)

EXTENSION_LACKS_KERNELS = Problem(
    id="extension-lacks-kernels",
    summary="A compiled extension has no kernels for this GPU",
    messages=[
        *(it for name in _EXTENSIONS for it in no_code_for_gpu(frame=name)),
        *rocm(f"{_BITSANDBYTES_LACKS_KERNEL}.hip"),
        *generic(f"{_BITSANDBYTES_LACKS_KERNEL}.cu"),
        *rocm("invalid device function…hip_check_error"),
        *no_code_for_gpu(),
        *no_code_in_any_words(lambda setup: setup.has_kernels),
    ],
    when="where torch itself works, and the traceback ends in the extension",
    likelier=lambda setup: setup.has_kernels,
    cause="A compiled extension, not torch, was built without this GPU's architecture. A build that sees no GPU, as "
    "in a Dockerfile, must be told it.",
    check="`torch.ones(1).cuda() + 1` works. The extension is usually in the traceback's last frames.",
    remedy=lambda setup: Remedy(
        "Upgrade the extension, or build it again for this GPU: most read PYTORCH_ROCM_ARCH, flash-attn reads "
        "GPU_ARCHS, and bitsandbytes takes -DBNB_ROCM_ARCH.",
        variables=_architecture_variables(setup),
    ),
    mended_by=("bnb-torch-fallback",),
    ran_on_rocm=True,
    sources=reported("unslothai/unsloth#3526", "ROCm/bitsandbytes#64"),
)
