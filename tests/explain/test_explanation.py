"""Which causes a log gets, in what order, and with what advice."""

import pytest

from hf_rocm_patches.engine import ROCM as NEEDS_ROCM
from hf_rocm_patches.engine import Evidence, Patch, Releases
from hf_rocm_patches.patches.builtin import PATCHES
from hf_rocm_patches.problems.catalogue import PROBLEMS
from tests.support.logs import NMS, NVIDIA, ROCM, SEGFAULT, WINDOWS, causes, matches, traceback

pytestmark = pytest.mark.usefixtures("sysroot")

NO_CODE = "RuntimeError: HIP error: invalid device function"
NO_GPU = "RuntimeError: No HIP GPUs are available"
NO_C10D = "ModuleNotFoundError: No module named 'torch._C._distributed_c10d'; 'torch._C' is not a package"
FORKED = "RuntimeError: Cannot re-initialize CUDA in forked subprocess."
DTYPE = "RuntimeError: expected scalar type Float but found Half"
NO_FP8 = "RuntimeError: torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9"
NO_GROUPED = "RuntimeError: grouped gemm is not supported on ROCM"
TIMEOUT = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)"


@pytest.mark.parametrize(
    "sign",
    [
        "torch==2.8.0+rocm6.4",
        "ROCm 6.4.1",
        "ROCM used to build PyTorch: 6.4.43482",
        "HIP runtime version: 6.4.43482",
        "gcnArchName='gfx90a:sramecc+:xnack-'",
        "device: AMD Instinct MI250X",
        "8x MI300X",
        "image rocm/pytorch:latest",
        "RX7900XTX",
        "frame #1: c10::hip::SetDevice(signed char)",
        "Device: cuda:0 AMD Radeon Graphics : native",
        "RCCL version 2.22.3+hip6.4",
        "(Triggered internally at /pytorch/aten/src/ATen/native/hip/Blas.cpp:1.)",
        "Search for `hipErrorUnknown' in the manual",
        "Memory access fault by GPU node-1",
    ],
)
def test_signs_of_rocm(sign):
    assert "torchvision-from-another-build" in causes([sign, NMS])


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error, NCCL version 2.21.5+cuda12.4, torch 2.8.0+cu128, /site-packages/nvidia/cublas",
        "ROCM used to build PyTorch: N/A\nHIP runtime version: N/A\nMIOpen runtime version: N/A",
        "AMD EPYC 7763, win_amd64, AMD Ryzen 7 5800H with Radeon Graphics",
        "ownership error: out of memory; membership failure; on-chip version 2",
        "needs compute capability 8.9, or ROCm MI300+",
        "env quadrotor; dtype = None  # Float16 for Tesla T4, V100",
        "ROCR_VISIBLE_DEVICES=0,1 RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1",
        'File "/site-packages/hf_rocm_patches/engine/wrapping.py", /site-packages/vllm/platforms/rocm.py',
        "Failed to load libnccl.so.2 or librccl.so.1; No module named 'amdsmi'; if torch.version.hip:",
    ],
)
def test_words_that_are_no_sign_of_either(words):
    assert causes([words, NMS]) == []
    assert causes([words, ROCM, NMS]) == ["torchvision-from-another-build"]


@pytest.mark.parametrize(
    "sign",
    [
        "NVIDIA GeForce RTX 4090",
        "device: NVIDIA A10G",
        "NVIDIA GH200 480GB",
        "A100-SXM4-80GB",
        "Tesla T4",
        "GPU: NVIDIA",
        "#SBATCH --gres=gpu:h100:4",
        "| NVIDIA-SMI 550.54.15 ",
        "NCCL INFO cudaDriverVersion 12040",
    ],
)
def test_a_sign_of_nvidia_outweighs_this_machine(sign, sysroot):
    sysroot.make("gfx942")
    assert causes(NMS) == ["torchvision-from-another-build"]
    assert causes([sign, NMS]) == []


def test_an_amd_job_may_mention_nvidia_s_gpus():
    log = ["Peak flops undefined for: AMD Instinct MI210, fallback to A100", "Found no NVIDIA driver on your system."]
    assert causes(log) == ["not-a-rocm-torch"]


def test_a_rocm_torch_here_is_a_sign(install_torch):
    install_torch(hip="6.4.1")
    assert causes(NMS) == ["torchvision-from-another-build"]


def test_an_nvidia_card_here_outweighs_a_ryzen_s_graphics_but_not_the_log(sysroot):
    sysroot.make("gfx1036").write({"dev/nvidiactl": ""})
    assert causes(NMS) == []
    assert causes([ROCM, NMS]) == ["torchvision-from-another-build"]


def test_one_rank_s_sign_counts_for_the_others_unless_they_disagree():
    assert [match.file for match in matches(ROCM, NMS)] == ["1"]
    assert [match.file for match in matches([NVIDIA, NMS], [ROCM, NMS], NMS)] == ["1"]


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        (["gfx1032"], "export HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (["AMD Radeon RX 6700 XT"], "export HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        (["gfx1151 torch 2.8.0+rocm6.4"], "export HSA_OVERRIDE_GFX_VERSION=11.0.0"),
        (["gfx1151 torch 2.12.0+rocm7.14.0"], "torch[device-gfx1151]"),
        (["gfx1032", WINDOWS], "torch[device-gfx1032]"),
        (["gfx1201"], "torch[device-gfx1201]"),
        (["built for gfx90a gfx942 gfx1032"], "torch[device-all]"),
    ],
)
def test_the_remedy_fits_the_gpu_the_system_and_the_release(setup, command):
    match = matches([*setup, NO_CODE])[0]
    assert match.subject.id == "no-kernels" and command in match.remedy.for_shell()
    assert ("HSA_OVERRIDE" in match.remedy.in_one_line()) == ("HSA_OVERRIDE" in command)


@pytest.mark.parametrize(
    ("setup", "first"),
    [
        ("gfx942 2.9.1+rocm6.4", "extension-lacks-kernels"),
        ("gfx942 2.0.1+rocm5.4.2", "no-kernels"),
        ("gfx942 2.14.0+rocm10.1.0", "no-kernels"),
        ("gfx1100 2.9.1+rocm6.4", "integrated-gpu-in-the-way"),
        ("gfx1201 2.5.1+rocm6.2", "no-kernels"),
    ],
)
def test_torch_is_blamed_last_where_its_wheels_have_the_gpu_s_kernels(setup, first):
    found = causes([setup, NO_CODE])
    assert found[0] == first and "no-kernels" in found


@pytest.mark.parametrize(("built", "first"), [("gfx1032", "extension-lacks-kernels"), ("gfx942", "no-kernels")])
def test_the_installed_torch_s_files_settle_whether_it_has_them(built, first, sysroot, wheels):
    sysroot.make("gfx1032")
    wheels.torch(kernels=[built])
    assert causes(NO_CODE)[0] == first


def test_this_machine_fills_in_only_for_a_log_that_could_be_its_own(sysroot):
    sysroot.make("gfx1032")
    assert "10.3.0" in matches(NO_CODE)[0].remedy.for_shell()
    assert "device-gfx1201" in matches(["gfx1201", NO_CODE])[0].remedy.for_shell()
    assert "device-all" in matches([WINDOWS, NO_CODE])[0].remedy.for_shell()


def test_variables_are_set_in_the_syntax_of_the_log_s_system():
    line = "rocblaslt error: Could not load TensileLibrary_lazy_gfx1101.dat"
    assert matches(line)[0].remedy.in_one_line().startswith("export TORCH_BLAS_PREFER_HIPBLASLT=0 ")
    assert matches([WINDOWS, line])[0].remedy.for_shell("windows").startswith("$env:TORCH_BLAS_PREFER_HIPBLASLT='0'; ")


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("", ["gpu-not-permitted", "visible-devices-stacked", "wsl-runtime-missing"]),
        ("SLURM_JOB_ID=7", ["visible-devices-stacked", "gpu-not-permitted", "wsl-runtime-missing"]),
        ("cwd /mnt/c/work", ["wsl-runtime-missing", "visible-devices-stacked"]),
        (WINDOWS, ["windows-driver-lists-no-gpu"]),
        (NVIDIA, []),
    ],
)
def test_the_causes_of_one_message_come_by_likelihood(setup, expected):
    assert causes([setup, NO_GPU]) == expected


def test_what_doctor_finds_in_order_here_comes_last(sysroot):
    sysroot.make("gfx1100")
    assert causes(NO_GPU) == ["visible-devices-stacked", "gpu-not-permitted"]


def test_what_doctor_finds_here_comes_first_with_doctor_s_remedy(sysroot):
    sysroot.make("gfx1036", "gfx1100")
    first = matches(NO_CODE)[0]
    assert (first.subject.id, first.remedy.for_shell()) == ("integrated-gpu-in-the-way", "export HIP_VISIBLE_DEVICES=1")
    sysroot.export(ROCR="1", HIP="1")
    first = matches(NO_GPU)[0]
    assert (first.subject.id, first.remedy.for_shell()) == ("visible-devices-stacked", "export HIP_VISIBLE_DEVICES=0")


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("gfx1151 2.10.0+rocm7.1", ["strix-halo-old-rocm"]),
        ("gfx1151 2.10.0+rocm7.10.0a1", ["strix-halo-old-rocm"]),
        ("gfx1151 2.10.0+rocm7.2", []),
        ("gfx1151 2.10.0+rocm7.2 HSA_OVERRIDE_GFX_VERSION=11.0.0", ["wrong-gfx-override"]),
        ("gfx1032 2.10.0+rocm7.1 HSA_OVERRIDE_GFX_VERSION=10.3.0", []),
        ("gfx1032 2.10.0+rocm7.1", ["no-kernels"]),
        ("gfx1032 2.12.0+rocm7.14.0", []),
        ("gfx942 2.10.0+rocm7.1", []),
        ("2.10.0+rocm7.1", []),
    ],
)
def test_a_segfault_is_explained_only_where_the_set_up_is_known_for_it(setup, expected):
    assert causes([setup, SEGFAULT]) == expected


def test_nan_is_blamed_on_the_allocator_only_where_the_option_is_on():
    suggestion = "try setting PYTORCH_HIP_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    assert causes(["gfx1201", suggestion, "loss=nan"]) == causes(["gfx942 expandable_segments:True", "loss=nan"]) == []


def test_a_hang_on_slingshot_never_advises_the_gdr_level():
    [match] = matches(["RCCL version 2.22.3", "Using hsn0", TIMEOUT])
    assert (
        match.remedy.for_shell() == "export FI_MR_CACHE_MONITOR=userfaultfd"
        and "NCCL_NET_GDR_LEVEL=" not in match.remedy.in_one_line()
    )


def test_a_hang_is_laid_to_the_iommu_only_after_its_warning():
    warning = 'NCCL WARN Missing "iommu=pt" from kernel command line'
    assert causes([warning, TIMEOUT]) == ["iommu-not-passthrough", "collective-timed-out"]


def test_a_precise_line_settles_a_vague_one():
    status = "RuntimeError: miopenStatusInternalError"
    assert causes(status) == ["miopen-cache-unusable", "miopen-database-outdated", "miopen-call-fails"]
    assert causes(["MIOpen Error: while accessing SQLite database: no such column: a", status]) == [
        "miopen-database-outdated"
    ]


def test_the_first_error_comes_first_and_warnings_last():
    warning = "Flash Efficient attention on Current AMD GPU is still experimental."
    assert causes([warning, NMS, "Memory access fault by GPU node-1"]) == [
        "torchvision-from-another-build",
        "gpu-memory-fault",
        "attention-experimental",
    ]


def test_carriage_returns_end_lines_too():
    imported = traceback("peft.tuners.lora.torchao:dispatch", "torchao.__init__", NO_C10D)
    log = "\n".join([ROCM, "Memory access fault by GPU node-1", imported, NMS, TIMEOUT])
    expected = [
        "gpu-memory-fault",
        "peft-torchao-no-distributed",
        "no-torch-distributed",
        "torchvision-from-another-build",
    ]
    assert causes(log.replace("\n", "\r")) == causes(log) == expected


def test_encoded_data_is_no_sign():
    assert causes([*["Z9" * 35 + "Mi300x"] * 200, NMS]) == []


def test_what_follows_from_another_rank_s_error_is_left_out():
    assert causes([ROCM, TIMEOUT]) == ["collective-timed-out"]
    assert causes([ROCM, TIMEOUT], NMS) == causes([ROCM, NMS, TIMEOUT]) == ["torchvision-from-another-build"]


def test_source_in_a_notebook_s_traceback_is_no_message():
    log = [
        ROCM,
        "File /venv/site-packages/torch/cuda/__init__.py:289, in _lazy_init()",
        '    285         "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "',
        '--> 289     raise AssertionError("Torch not compiled with CUDA enabled")',
        "AssertionError: Torch not compiled with CUDA enabled",
    ]
    assert [(match.subject.id, match.sighting.line_number) for match in matches(log)] == [("not-a-rocm-torch", 5)]


def test_our_own_hint_shows_rocm_and_nothing_else():
    hints = [f"hf_rocm_patches hint: {entry.cause} {entry.check}" for entry in PROBLEMS.values()]
    assert causes([NMS, *hints]) == ["torchvision-from-another-build"]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (["transformers.trainer:train", "accelerate.utils.other:model_has_dtensor"], "accelerate-dtensor"),
        (["transformers.model_debugging_utils"], "transformers"),
        (["diffusers.hooks"], "diffusers"),
        (["diffusers.quantizers", "torchao.a"], "diffusers"),
        (["peft.auto", "transformers.quantizers.quantizer_torchao", "torchao.__init__"], "transformers-torchao"),
        (["transformers.trainer:train", "peft.tuners.lora.torchao:dispatch", "torchao.__init__"], "peft-torchao"),
        (["peft.tuners.lora.torchao:dispatch", "wrapt.importer:_self_exec_module", "torchao.__init__"], "peft-torchao"),
        (["transformers.quantizers.a", "hf_rocm_patches._boot:exec_module", "torchao.a"], "transformers-torchao"),
    ],
)
def test_the_missing_module_names_the_patch_of_the_library_that_imported_it(frames, expected):
    log = traceback(*frames, "torch.distributed.tensor.__init__", NO_C10D)
    assert causes([NVIDIA, log]) == [f"{expected}-no-distributed"]
    assert causes([ROCM, log])[0] == f"{expected}-no-distributed"


def test_a_patch_for_the_failing_function_comes_before_one_for_its_whole_library():
    log = traceback("transformers.trainer_optimizer:has_mixed_dtensor", "torch.distributed.tensor.__init__", NO_C10D)
    assert causes([ROCM, log]) == ["transformers-dtensor-no-distributed", "transformers-no-distributed"]


@pytest.mark.parametrize("frames", [[], ["cache_dit.a"], ["diffusers.hooks", "cache_dit.a"], ["comfy.a", "torchao.a"]])
def test_the_missing_module_names_no_patch_that_would_not_help(frames):
    assert causes([ROCM, traceback(*frames, "torch.distributed.tensor.__init__", NO_C10D)]) == ["no-torch-distributed"]


def test_a_generic_message_of_a_patch_for_any_hardware_needs_its_library():
    assert causes([NVIDIA, traceback("accelerate.hooks:new_forward", DTYPE)]) == ["bnb-tied-fp32"]
    assert causes([ROCM, traceback("timm.layers:forward", DTYPE)]) == causes([ROCM, DTYPE]) == []
    assert causes(['  File "/envs/accelerate/lib/python3.12/threading.py", line 1, in run', DTYPE]) == []
    assert causes([NVIDIA, "ValueError: FSDP2 mapping failed (missing: ['lm_head.weight'])"]) == ["fsdp2-ties"]


def test_the_fork_message_names_the_notebook_patch_only_in_a_notebook_on_rocm():
    in_notebook = traceback("accelerate.utils.launch:__call__", "torch.cuda.__init__:_lazy_init", FORKED)
    assert causes([ROCM, in_notebook])[0] == "notebook-spawn"
    assert causes(in_notebook) == causes([NVIDIA, in_notebook]) == []
    assert causes([ROCM, traceback("accelerate.data_loader:__iter__", FORKED)]) == ["fork-after-hip"]


def test_a_message_that_patches_share_goes_by_library_and_gpu():
    assert causes([ROCM, traceback("diffusers.models.flux:forward", NO_FP8)]) == ["diffusers-fp8", "no-fp8"]
    assert causes([ROCM, traceback("vllm.fp8:apply", NO_FP8)]) == ["no-fp8"]
    refused = traceback("torchao.quantization:check", "Float8 dynamic quantization requires CUDA compute capability")
    assert [causes([gpu, refused]) for gpu in ("gfx950", "gfx1201", "gfx90a")] == [
        ["torchao-fp8-gfx950"],
        ["torchao-fp8-rdna4"],
        ["no-fp8"],
    ]


@pytest.mark.parametrize(
    ("stated", "patches"),
    [
        ("", ["moe-eager-experts", "moe-grouped-mm"]),
        ("sentence-transformers==3.0.1", ["moe-eager-experts", "moe-grouped-mm"]),
        ("[pip3] transformers==5.1.0", ["moe-eager-experts"]),
        ("- `transformers` version: 5.3.0.dev0", ["moe-grouped-mm"]),
        ("transformers    4.57.6", []),
    ],
)
def test_a_patch_is_not_named_for_a_release_that_it_does_not_cover(stated, patches):
    assert sorted(causes([stated, NO_GROUPED])) == [*patches, "no-grouped-gemm"]


def test_a_patch_that_does_not_cover_the_release_here_hides_no_other_remedy(sysroot, monkeypatch):
    sysroot.make("gfx1100")
    monkeypatch.setattr("hf_rocm_patches.explain.patch_remedies.packaged_release", lambda library: "1.16.0")
    monkeypatch.setattr("hf_rocm_patches.engine.installed.installed_release", lambda name: "1.16.0")
    log = traceback("accelerate.utils.other:model_has_dtensor", "torch.distributed.tensor.__init__", NO_C10D)
    first, second = matches(log)
    assert first.subject.id == "no-torch-distributed" and "only for accelerate 1.15.0" in second.remedy.in_one_line()


def test_a_patch_is_not_named_for_another_library_s_failure():
    assert causes(['  File "/home/me/torchtitan/moe.py", line 1, in forward', NO_GROUPED]) == ["no-grouped-gemm"]
    assert causes([ROCM, traceback("accelerate.hooks:new_forward", "timm.fp8:forward", NO_FP8)]) == ["no-fp8"]


def test_built_in_patches_are_told_from_others_by_their_reproducers():
    assert all(patch.reproducer.startswith("hf_rocm_patches.") for patch in PATCHES if patch.log_patterns)


def test_another_package_s_patterns_match_as_they_are_and_a_broken_one_costs_a_warning(caplog, monkeypatch):
    def toy(name, pattern):
        fields = {"summary": "", "library": "toy", "releases": Releases("1"), "wraps": {"toy:work": id}}
        return Patch(id=name, evidence=Evidence.REPORTED, needs=NEEDS_ROCM, log_patterns=(pattern,), **fields)

    monkeypatch.setattr("hf_rocm_patches.explain.ranking.would_help", lambda patch: True)  # Not in the registry.
    found = matches([NVIDIA, "toy ( is broken"], patches=[toy("bad", "("), toy("good", r"(?i)TOY \( (is|was) broken")])
    assert [match.subject.id for match in found] == ["good"]
    assert "ignoring the log patterns of bad" in caplog.text


@pytest.mark.parametrize(
    ("gpu", "message", "patch"),
    [
        ("gfx1201", "Memory access fault by GPU node-1 on address 0x7f0000000000.", "lora-gradients-rdna4"),
        ("gfx90a", "AssertionError: input_precision must be one of ('ieee',). Got tf32", "triton-tf32"),
        ("gfx950", "OutOfResources: out of resource: threads,\nRequired: 2048", "triton-launch-limits"),
        ("gfx942", "RuntimeError: Triton Error [HIP]:  Code: 1, Messsage: invalid argument", "triton-launch-limits"),
        ("gfx906", "Error invalid device function at line 9 in file /src/csrc/ops.hip", "bnb-torch-fallback"),
    ],
)
def test_the_first_cause_of_a_kernels_failure_names_its_patch(gpu, message, patch):
    assert patch in matches([gpu, message])[0].subject.mended_by
