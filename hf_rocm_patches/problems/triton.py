"""Triton, which torch.compile and many libraries' kernels are built with."""

from collections.abc import Iterator

from hf_rocm_patches.hardware.packages import as_version, installed_release, package_folder, requirements_of
from hf_rocm_patches.problems import (
    Finding,
    Problem,
    Remedy,
    Setup,
    confirmed,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    vague,
)
from hf_rocm_patches.problems.common.companions import REPLACE, index_of, is_from_source
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.messages import unless_user_called
from hf_rocm_patches.problems.common.signs import TRITON_BUILD


def _detect_other_triton(setup: Setup) -> Iterator[Finding]:
    """Its packages all write into one folder. One that was built from source is taken to be meant."""
    required, torch = requirements_of("torch"), setup.torch
    wanted = next(
        (required[name] for name in ("pytorch-triton-rocm", "triton-rocm", "triton") if name in required), None
    )
    pins = [
        pin for it in (wanted.specifier if wanted else ()) if it.operator == "==" and (pin := as_version(it.version))
    ]
    # A pin of `triton` without a label is the default of a torch that was built from source.
    if not (torch and wanted and pins) or (wanted.name == "triton" and not pins[0].local):
        return
    for name in dict.fromkeys(("triton", wanted.name)):
        installed = as_version(installed_release(name))
        if installed and installed.release[:2] != pins[0].release[:2] and not is_from_source(installed):
            message = f"{name} {installed} is installed, but torch {torch} needs {wanted.name} {pins[0]} in its place."
            index = index_of(torch)
            install = Remedy(command=f"{REPLACE} {index} {wanted.name}=={pins[0]}") if index else install_torch(setup)
            command = "; ".join(filter(None, [f"python -m pip uninstall -y {name}", install.command]))
            yield Finding("warning", message, install._replace(command=command))


def _reinstall_triton(setup: Setup) -> Remedy:
    if setup.system == "windows":
        return Remedy("Triton for Windows is the package triton-windows, in the release that goes with this torch.")
    note = "Then repeat the command that installed torch, which brings the Triton that it was built with."
    return Remedy(note, command="python -m pip uninstall -y triton triton-rocm pytorch-triton pytorch-triton-rocm")


def _name_the_linker(setup: Setup) -> Remedy:
    """Not through `rocm-sdk path`, which needs `rocm[devel]`."""
    note, inside = "That is its place in AMD's wheels. With another ROCm, give its own ld.lld.", "lib/llvm/bin/ld.lld"
    if setup.is_here and (core := package_folder("_rocm_sdk_core")):
        return Remedy(note, variables={"TRITON_HIP_LLD_PATH": str(core / inside)})
    folder = """$(python -c 'print(__import__("_rocm_sdk_core").__path__[0])')"""
    return Remedy(note, command=f'export TRITON_HIP_LLD_PATH="{folder}/{inside}"')


TRITON_FROM_ANOTHER_BUILD = Problem(
    id="triton-from-another-build",
    summary="Triton does not match torch",
    messages=[
        *generic(
            "cannot import name '…' from 'triton{.compiler|.runtime|.backends|._C}",
            "cannot import name '{triton_key|AttrsDescriptor}'",
            "No module named 'triton._C…",
            "module 'triton' has no attribute '{jit|language}'",
            "'{KernelMetadata|CompiledKernel|JITFunction}' object has no attribute",
            "No module named 'triton.{backends|compiler|common|language|runtime}",
            "RuntimeError: {2 active drivers|Cannot find ptxas}",
            "cannot get address for 'hip…' from libamdhip64",
            "libcuda.so cannot found",
            "Internal Triton PTX codegen error",
            "Cannot find a working triton installation",
            "{libtriton|hip_utils}…so: undefined symbol",
        ),
        *unless_user_called(
            "triton",
            generic("cannot import name '…' from 'triton{'|.language}", "module 'triton…' has no attribute"),
        ),
    ],
    when="after a package pulled in `triton` beside the one that came with torch",
    cause="Triton is missing, or is not the release that this torch was built with. Its packages overwrite each other.",
    check="`pip list` shows more than one package with triton in its name, or none.",
    detect=_detect_other_triton,
    finding_id="companion-wheels",
    remedy=_reinstall_triton,
    sources=reported(
        "unslothai/unsloth#3526", "triton-lang/triton#6634", "ROCm/bitsandbytes#60", "ROCm/legacy-rocm-build#3060"
    ),
)

TRITON_LINKER_MISSING = Problem(
    id="triton-linker-missing",
    summary="Triton does not find ROCm's linker",
    messages=rocm("ROCm linker …ld.lld not found"),
    when="with Triton before 3.5, where ROCm comes from wheels and not from /opt/rocm",
    applies=off_windows,
    cause="This Triton looks for the linker ld.lld in /opt/rocm, and ROCm is elsewhere.",
    remedy=_name_the_linker,
    sources=confirmed("ROCm/TheRock#2006", "ROCm/triton!950"),
)

TRITON_CANNOT_BUILD_LAUNCHER = Problem(
    id="triton-cannot-build-launcher",
    summary="Triton cannot compile its own C code",
    messages=[
        *rocm("CalledProcessError: Command …hip_utils.c'"),
        *generic("Failed to find C compiler. Please specify via CC"),
        *generic("CalledProcessError: Command …{__triton_launcher.c|triton/backends/amd/include}"),
        *generic(
            "{Python|hip_runtime}.h{: No such file|' file not found|' not found}",
            "fatal error: '{stdlib|stdio}.h' file not found",
            only=TRITON_BUILD,
        ),
    ],
    when="in slim containers, and on Windows",
    cause="Triton compiles a small C module on first use, and lacks a C compiler or Python's or HIP's headers.",
    remedy="The compiler's error, just above, names what is missing. On Debian and Ubuntu, install gcc and "
    "python3-dev. On Windows, install Visual Studio's Build Tools. HIP's headers come with `rocm[devel]`, after "
    "`rocm-sdk init`.",
    sources=reported("patientx-cfz/comfyui-rocm#53", "patientx/ComfyUI-Zluda#189", "unslothai/unsloth#7595"),
)

TRITON_UNSUPPORTED_GPU = Problem(
    id="triton-unsupported-gpu",
    summary="Triton cannot compile for this GPU",
    messages=[*rocm("error: unsupported target: 'gfx…"), *vague("LLVM ERROR: Cannot select: intrinsic %llvm.amdgcn")],
    when="on older GPUs, such as gfx906, and on GPUs that are newer than the Triton release",
    cause="This release of Triton has no back end for the GPU's architecture.",
    remedy=Remedy(
        "This turns torch.compile off. Also turn off whatever else in the traceback runs Triton kernels.",
        variables={"TORCHDYNAMO_DISABLE": "1"},
    ),
    sources=reported("Said-Akbar/triton-gcn5#4"),
)

TRITON_KERNEL_TOO_LARGE = Problem(
    id="triton-kernel-too-large",
    summary="A Triton kernel needs more shared memory than the GPU has",
    messages=generic("out of resource: {shared memory,|triton_…} Required: … Hardware limit:{| }{65536|163840}"),
    when="with kernels that were tuned on NVIDIA GPUs",
    cause="The kernel's blocks need more shared memory than this GPU gives a workgroup: 64 KiB, or 160 KiB on the "
    "MI350 series.",
    remedy="Lower the kernel's `num_stages` or block sizes, or update the library that it comes from.",
    mended_by=("triton-launch-limits",),
    sources=documented("ROCm/vllm!1064", "sgl-project/sglang#2384", "vllm-project/vllm#49778"),
)

TRITON_TOO_MANY_WARPS = Problem(
    id="triton-too-many-warps",
    summary="A Triton kernel asks for more threads than the GPU allows",
    messages=[
        *generic("out of resource: threads,"),
        *rocm(
            "Triton Error [HIP]: Code: 1, {Messsage|Message}: invalid argument", only=lambda setup: not setup.is_rdna
        ),
    ],
    when="on Instinct and Vega GPUs, with kernels that were tuned on NVIDIA's",
    cause="A warp has 64 threads on this GPU and not 32, so num_warps=32 passes the limit of 1,024 threads.",
    check="The kernel, or its autotuner, has num_warps above 16.",
    remedy="Lower num_warps to 16 or less, or update the library that the kernel comes from.",
    mended_by=("triton-launch-limits",),
    sources=documented("triton-lang/triton#4128", "ROCm/pytorch#2416", "mlc-ai/xgrammar#476"),
)

TRITON_NO_BF16 = Problem(
    id="triton-no-bf16",
    summary="Triton cannot compile a bf16 kernel for this GPU",
    messages=rocm("Cannot select: intrinsic %llvm.amdgcn.fdot2.bf16.bf16"),
    when="on RDNA1 and RDNA2, such as the RX 6600",
    cause="The GPU has no bf16 arithmetic, although `torch.cuda.is_bf16_supported()` is True, and Triton asks for it.",
    remedy="Load and train the model in float16 or float32.",
    sources=documented("unslothai/unsloth#5337", "unslothai/unsloth#7922"),
)

TRITON_PASS_FAILS = Problem(
    id="triton-pass-fails",
    summary="Triton's compiler for AMD GPUs fails on a kernel",
    messages=vague("PassManager::run failed", "Pipeline failed while executing [`{Convert|}TritonAMDGPU…"),
    when="with some releases, as in SageAttention's kernels on RDNA4",
    cause="A pass of Triton's AMD back end failed on this kernel. In the reports it is a bug of that release, mostly "
    "in pipelining.",
    remedy="Try another release of torch with its own Triton, or launch the kernel with num_stages=1.",
    sources=confirmed("thu-ml/SageAttention#365", "triton-lang/triton-windows#24", "triton-lang/triton#10256"),
)
