"""ROCm's own libraries and tools: missing, or from two releases at once."""

from hf_rocm_patches.problems import (
    Problem,
    Remedy,
    Sign,
    always,
    documented,
    generic,
    off_windows,
    reported,
    rocm,
    unless,
    vague,
)
from hf_rocm_patches.problems.common.installing import install_torch
from hf_rocm_patches.problems.common.signs import HOST_LIBRARIES

_LIBRARIES = "{libamdhip64|libhsa-runtime64|libamd_comgr|libMIOpen|libhip…|libroc…|librccl}"
_MOUNTED = "{libamd|libhsa|libhip|libroc|librccl|libMIOpen|libdrm_amdgpu}"
_MISMATCHES = (
    f"{_LIBRARIES}.so…: undefined symbol",
    "lib{torch|c10}_hip.so: undefined symbol",
    "undefined symbol: {hsa_|hip|__hip|rocblas_|rocsolver_|rocprofiler_|miopen|rsmi_|roctx}…",
    "version `{ROCR_|hip_}…' not found",
)
_APPTAINER = Sign(r"apptainer", r"singularity", r"\.sif\b")


HOST_ROCM_IN_CONTAINER = Problem(
    id="host-rocm-in-container",
    summary="The host's ROCm libraries are mounted over the container's",
    messages=[
        # Not the libraries for graphics, which `--nv` mounts in the same place.
        *rocm(
            f"not found (required by /.singularity.d/libs/{_MOUNTED}…",
            f"/.singularity.d/libs/{_MOUNTED}…: undefined symbol",
        ),
        *generic(
            "not found (required by /.singularity.d/libs/{libdrm|libnuma|libelf}",
            "{libdrm|libdrm_amdgpu}.so…: version `GLIBC_…' not found",
        ),
        *unless("required by", vague("GLIBC_…' not found", only=_APPTAINER)),
        *rocm("rocBLAS error: …/.singularity.d/libs"),
        *rocm(*_MISMATCHES, only=HOST_LIBRARIES),
    ],
    when="under Apptainer or Singularity with `--rocm`",
    likelier=always,
    cause="`--rocm` mounts the host's ROCm libraries into the container, where they do not fit its ROCm or its glibc.",
    check="The log names /.singularity.d/libs, and the container was started with `--rocm`.",
    remedy="Leave out `--rocm`: the image has its own ROCm. With `--contain`, add `--bind /dev/kfd,/dev/dri`.",
    sources=documented("apptainer/apptainer#1621", "apptainer/apptainer!1622", "apptainer/apptainer!2606"),
)

TWO_ROCM_RELEASES = Problem(
    id="two-rocm-releases",
    summary="A ROCm library is from another release than what needs it",
    messages=[
        *rocm(*_MISMATCHES, only=HOST_LIBRARIES.is_absent),
        *rocm("rocBLAS error: Could not load /opt/rocm…TensileLibrary", only=lambda setup: setup.has_kernels),
        *rocm("ROCPROFILER_REGISTER_LIBRARY is already set to", "refusing to mix ROCm installations"),
        *rocm("libamdhip64 version … is not supported! Required major version"),
    ],
    when="where a module, the host or LD_LIBRARY_PATH offers another ROCm than the wheel's or the container's",
    applies=off_windows,
    likelier=lambda setup: setup.has_kernels,
    cause="The ROCm libraries that were loaded are not those that the named file was built with: a second ROCm comes "
    "first, the installed one is older or newer, or the build left one out.",
    check="It is a second ROCm if the job starts without LD_LIBRARY_PATH and LD_PRELOAD, as this command does.",
    remedy=Remedy(
        "If so, take that ROCm out of those variables, or unload its module. If not, install torch and the failing "
        "package in builds for one ROCm release. Until then, preloading the library that has the symbol can do.",
        command='env -u LD_LIBRARY_PATH -u LD_PRELOAD python -c "import torch; print(torch.ones(1).cuda())"',
    ),
    sources=documented("pytorch/builder!1468", "ROCm/pytorch#2901", "ROCm/pytorch#1340", "ROCm/rocm-systems#11090"),
)

TWO_LLVMS = Problem(
    id="two-llvms",
    summary="Two copies of LLVM are loaded together",
    messages=generic("CommandLine Error: Option '…' registered more than once"),
    when="with a distribution's own ROCm packages, or two installs of ROCm",
    applies=off_windows,
    cause="ROCm's compiler library and another library in the process each bring LLVM, or are linked to it in two "
    "ways, and the copies clash.",
    remedy="Use one ROCm for everything in the process. torch's own wheels bring a consistent one, where "
    "LD_LIBRARY_PATH and LD_PRELOAD name no other.",
    sources=reported("ROCm/ROCm-CompilerSupport#30", "ROCm/rocm-systems#11090", "rocm-arch/rocm-arch#131"),
)

ROCM_LIBRARY_MISSING = Problem(
    id="rocm-library-missing",
    summary="A ROCm library that a package needs is not there",
    messages=[
        *rocm(
            "{ImportError|OSError|Stacktrace}: "
            "{libamdhip64|libhsa-runtime64|libMIOpen|libhip…|libroc…|librccl}.so…: "
            "cannot open shared object file",
            "RuntimeError: cannot {locate|open} libamdhip64.so",
        ),
        *unless(
            "dlerror",
            vague(
                "{libamdhip64|libhsa-runtime64|libamd_comgr|libMIOpen|libhipblas…|librocblas|libaotriton…}.so…"
                ": cannot open shared object file"
            ),
        ),
    ],
    when="with a wheel that was built for another ROCm release, or that expects ROCm on the system",
    cause="The package that was being imported needs a ROCm library, in a release that is not installed or not found.",
    check="The number after `.so` is the release that it needs: libamdhip64.so.6 belongs to ROCm 6.",
    remedy="If `import torch` itself fails, install a torch that brings its ROCm, or load your site's ROCm module. "
    "Otherwise take the failing package's build for torch's ROCm release.",
    sources=reported("Looong01/pyg-rocm-build#16", "ROCm/TheRock#4150"),
)

ROCM_WHEELS_INCOMPLETE = Problem(
    id="rocm-wheels-incomplete",
    summary="The wheels that hold torch's ROCm are missing",
    messages=[
        *rocm(
            "Missing required {rocm|rocm-sdk} libraries",
            "Error: Could not find {rocm|rocm-sdk} library '",
            "Error: Unknown {rocm|rocm-sdk} library '",
        ),
        *generic("No module named '{|_}rocm_sdk…", frame="torch"),
    ],
    when="with AMD's wheels, where torch was installed without the `rocm` packages of its own release",
    cause="AMD's torch loads ROCm from the `rocm` and `rocm-sdk` packages, which are missing or of another release.",
    remedy=lambda setup: install_torch(setup, "This installs torch with the packages that go with it."),
    sources=documented(
        "ROCm/TheRock#2345",
        "ROCm/TheRock/blob/main/build_tools/packaging/python/templates/rocm/src/rocm_sdk/__init__.py",
    ),
)

OLD_LIBSTDCXX = Problem(
    id="old-libstdcxx",
    summary="The C++ library is older than ROCm's runtime needs",
    messages=[
        *rocm("version `GLIBCXX_…' not found (required by …{libhsa-runtime64|libamdhip64|libamd_comgr}"),
        *vague("conda…libstdc++.so.6: version `{GLIBCXX|CXXABI}_…' not found"),
    ],
    when="in a conda environment, above all under WSL",
    applies=HOST_LIBRARIES.is_absent,
    cause="The libstdc++ that was loaded, usually conda's, is older than the one that ROCm's runtime was built with.",
    check="The path before `version` is in the conda environment.",
    remedy=Remedy(
        "Or use a virtual environment on the system's Python.",
        command='conda install -c conda-forge "libstdcxx-ng>=15"',
    ),
    sources=reported("ROCm/legacy-rocm-build#3914"),
)

EXECUTABLE_STACK = Problem(
    id="executable-stack",
    summary="An old ROCm wheel asks for an executable stack",
    messages=rocm(f"{_LIBRARIES}.so…: cannot enable executable stack"),
    when="with wheels for older ROCm releases, on glibc 2.41 and later",
    cause="The wheel's HIP libraries ask for an executable stack, which glibc refuses from 2.41 on.",
    remedy=lambda setup: install_torch(
        setup,
        "Or keep this torch and run `patchelf --clear-execstack` on libamdhip64.so and libhiprtc.so in torch/lib.",
    ),
    sources=documented("easydiffusion/easydiffusion#1921", "lamikr/rocm_sdk_builder#241"),
)
