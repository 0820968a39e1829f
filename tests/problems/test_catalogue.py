"""Each entry of the catalogue, on its samples."""

import os
import re
import subprocess

import pytest

from hf_rocm_patches.doctor import ALL_PROBLEMS
from hf_rocm_patches.doctor.probes.remedies import variable_remedies
from hf_rocm_patches.engine.ids import RESERVED
from hf_rocm_patches.patches.builtin import PATCHES
from hf_rocm_patches.problems import Setup
from hf_rocm_patches.problems.catalogue import PROBLEMS
from hf_rocm_patches.problems.common.problem import PROBES
from tests.rocm.round_trips import TRIPS
from tests.support.failure_samples import (
    GENERIC,
    HALO,
    HARMLESS,
    NO_DLL,
    NO_MEMORY,
    OWN,
    RCCL_FAILED,
    TIMEOUT,
    VARIANTS,
)
from tests.support.interpreters import ROOT
from tests.support.logs import NVIDIA, ROCM, WINDOWS, causes, matches, traceback
from tests.support.real_messages import REAL

pytestmark = pytest.mark.usefixtures("sysroot")

ONLY_IN_THE_HINT = ["runtime-skips-gpu"]


def test_every_entry_has_a_sample():
    assert sorted([*OWN, *GENERIC, *ONLY_IN_THE_HINT]) == sorted(it.id for it in PROBLEMS.values() if it.messages)


@pytest.mark.parametrize("failure", OWN)
def test_a_message_of_rocm_names_its_cause_first(failure):
    assert causes(OWN[failure])[0] == failure


@pytest.mark.parametrize("log", VARIANTS)
def test_another_wording_names_its_cause_first(log):
    assert causes(log)[0] == VARIANTS[log]


@pytest.mark.parametrize("failure", GENERIC)
def test_a_generic_message_needs_a_sign_of_rocm_and_none_of_nvidia(failure):
    line, gpu = GENERIC[failure], "gfx950" if failure == "torchtitan-refuses-fp8" else ""
    assert causes([ROCM, gpu, line])[0] == failure
    assert causes(line) == causes([NVIDIA, line]) == causes([ROCM, line, NVIDIA]) == []


@pytest.mark.parametrize("gpu", ["gfx942", "gfx1151", "gfx1201"])
def test_what_healthy_jobs_print_is_no_failure(gpu):
    assert causes([ROCM, gpu, "PYTORCH_ALLOC_CONF=expandable_segments:True", *HARMLESS]) == []


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (["MIOpen(HIP): Error [BuildOcl] comgr status = ERROR", OWN["miopen-too-many-files"]], "miopen-too-many-files"),
        (["MIOpen(HIP): open memvfs: unable to open database file", "miopenStatusInternalError"], "miopen-call-fails"),
        ([OWN["scratch-reclaim"], RCCL_FAILED], "scratch-reclaim"),
        ([ROCM, "ModuleNotFoundError: No module named 'flash_attn_2_cuda'"], "flash-attn-from-another-build"),
        ([ROCM, "libtorchaudio.so: undefined symbol: _ZN2at4_ops5zeros"], "torchaudio-from-another-build"),
        ([OWN["kernel-assertion-failed"], "HIP error: unspecified launch failure"], "kernel-assertion-failed"),
        ([OWN["rocblas-call-fails"], "Segmentation fault", TIMEOUT], "rocblas-call-fails"),
    ],
)
def test_a_vague_line_adds_no_cause_beside_a_precise_one(log, cause):
    assert causes(log) == [cause]


@pytest.mark.parametrize(("gpu", "rocm", "helps"), [("gfx1201", 4, True), ("gfx942", 4, False), ("gfx1201", 5, False)])
def test_a_newer_torch_is_the_remedy_for_fp8_only_where_it_brings_the_format(gpu, rocm, helps):
    command = PROBLEMS["wrong-fp8-format"].remedy_for(Setup(architectures=frozenset([gpu]), rocm=(6, rocm))).command
    assert ("pip install" in command) == helps


def test_fp8_on_rdna4_names_the_patch_only_where_it_acts():
    refusal = "gfx1201\nAssertionError: Float8 dynamic activation quantization is only supported on CUDA>=8.9 and MI300"
    assert causes(["torch 2.9.1+rocm7.2", refusal]) == ["torchao-fp8-rdna4"]
    assert causes(["torch 2.9.1+rocm6.4", refusal]) == ["wrong-fp8-format"]


def test_running_out_of_memory_on_windows_points_to_the_warm_up_patch():
    assert "windows-warmup" in matches([HALO, WINDOWS, NO_MEMORY])[0].remedy.in_one_line()


@pytest.mark.parametrize(
    ("failure", "patches"),
    [
        ("miopen-cache-unusable", {"miopen-cache"}),
        ("miopen-patch-embedding-crashes", {"conv3d-patch-embedding", "conv3d-lora"}),
        ("integrated-gpu-in-the-way", {"igpu-device-map", "igpu-trainer", "igpu-launch"}),
        ("flash-attn-missing", {"flash-attn-fallback"}),
        ("bitsandbytes-block-size", {"bnb-warp-size"}),
        ("bitsandbytes-needs-rocminfo", {"bnb-warp-size"}),
    ],
)
def test_a_remedy_names_the_patches_that_prevent_its_failure(failure, patches):
    remedy = matches([ROCM, {**OWN, **GENERIC}[failure]])[0].remedy.in_one_line()
    assert set(re.findall(r"`([\w-]+)`", remedy)) & {patch.id for patch in PATCHES} == patches
    assert patches <= set(PROBLEMS[failure].mended_by)


@pytest.mark.parametrize(
    "log",
    [
        [NVIDIA, "hipErrorNoBinaryForGpu: Unable to find code object for all current devices!"],
        [ROCM, "HIP initialization: Unexpected error from hipGetDeviceCount(). Error 101: hipErrorInvalidDevice"],
        [ROCM, NO_DLL.replace("shm", "caffe2_nvrtc")],
        ["gfx1100", "    return torch.cuda.cudart().cudaMemGetInfo(device)", "HIP error: invalid argument"],
        [ROCM, "apptainer", "libc.so.6: version `GLIBC_2.32' not found (required by /venv/flash_attn_2_cuda.so)"],
        ["gfx1201 expandable_segments:True", "expandable_segments not supported on this platform", "loss=nan"],
    ],
)
def test_a_message_gets_no_cause_whose_remedy_would_not_help(log):
    assert causes(log) == []


@pytest.mark.parametrize("failure", ["rocm-library-missing", "amdsmi-mismatch", "executable-stack", "no-gpu-driver"])
def test_a_rocm_package_on_an_nvidia_machine_gets_no_advice_for_rocm(failure):
    assert causes([NVIDIA, OWN[failure]]) == []
    assert causes([NVIDIA, "AMD arch: gfx1100", OWN[failure]])[0] == failure


def test_torch_s_offer_of_its_experimental_attention_is_not_taken_for_the_setting():
    offer = "is still experimental. Enable it with TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1."
    assert "attention-gives-nan" not in causes(["gfx1100", offer, "loss=nan"])


def test_a_probe_keeps_the_allocator_s_other_settings(sysroot):
    sysroot.export(PYTORCH_HIP_ALLOC_CONF="max_split_size_mb:512,expandable_segments:True")
    offered = variable_remedies("training", "gfx1201")["expandable-segments-corrupt"]
    assert offered == {"PYTORCH_HIP_ALLOC_CONF": "max_split_size_mb:512,expandable_segments:False"}


def test_a_probe_under_wsl_is_offered_its_switch(sysroot):
    assert "wsl-runtime-missing" not in variable_remedies("allocation", "gfx1100")
    sysroot.write({"dev/dxg": ""})
    assert "wsl-runtime-missing" in variable_remedies("allocation", "gfx1100")


def test_an_amd_gpu_beside_an_nvidia_one_may_still_lack_kernels():
    assert causes([NVIDIA, "AMD arch: gfx1031", "RuntimeError: HIP error: invalid device function"])[0] == "no-kernels"


@pytest.mark.parametrize(("module", "cause"), [("functional", "extension-lacks-kernels"), ("cextension", "no-kernels")])
def test_bitsandbytes_lacks_kernels_only_where_it_ran_one(module, cause):
    assert causes(traceback(f"bitsandbytes.{module}", "RuntimeError: HIP error: invalid device function"))[0] == cause


def test_amdsmi_is_not_uninstalled_from_under_a_library_that_needs_it():
    line = OWN["amdsmi-mismatch"]
    assert "uninstall -y amdsmi" in matches(traceback("torch.cuda.__init__", line))[0].remedy.in_one_line()
    assert "uninstall" not in matches(traceback("vllm.platforms.rocm", line))[0].remedy.in_one_line()


@pytest.mark.parametrize(
    "before",
    [
        {"ROCR": "2,3"},
        {"ROCR": "2,3", "CUDA": "0,1"},
        {"ROCR": "2,3", "HIP": "0,1"},
        {"ROCR": "2,3", "CUDA": "2,3"},
        {"CUDA": "2,3", "HIP": ""},
        {"HIP": "2,3", "CUDA": "0"},
    ],
)
def test_the_remedy_for_ray_keeps_the_job_on_its_own_gpus(before, sysroot, paste):
    sysroot.export(**before)
    paste(matches(OWN["ray-rejects-visible-devices"])[0].remedy.in_one_line())
    assert {name: os.environ[name] for name in os.environ if name.endswith("_VISIBLE_DEVICES")} == {
        "HIP_VISIBLE_DEVICES": "2,3"
    }


def test_ids_are_well_formed_and_not_taken():
    assert all(re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", failure) for failure in PROBLEMS)
    finding_ids = {problem.finding_id for problem in PROBLEMS.values()}
    assert not finding_ids & ALL_PROBLEMS.keys()
    assert not {*ALL_PROBLEMS, *finding_ids} & {*RESERVED, *(patch.id for patch in PATCHES)}


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_entries_have_sources_and_point_to_entries_and_patches_that_exist(system):
    setup, ids = Setup(systems=frozenset([system])), {*PROBLEMS, *(patch.id for patch in PATCHES)}
    for entry in PROBLEMS.values():
        assert entry.sources.links and all(link.startswith("https://") for link in entry.sources.links)
        assert set(re.findall(r"explain (\w[\w-]+)", entry.remedy_for(setup).note)) | {*entry.mended_by} <= ids


def test_causes_that_share_a_message_come_with_a_check():
    sharing = {}
    for entry in PROBLEMS.values():
        for message in entry.messages:
            if not message.frame:
                sharing.setdefault(message.wording, set()).add(entry)
    assert [entry.id for entries in sharing.values() if len(entries) > 1 for entry in entries if not entry.check] == []


def test_commands_are_shell_for_their_system():
    def commands(system):
        setup = Setup(systems=frozenset([system]))
        return [entry.remedy_for(setup).for_shell(system) for entry in PROBLEMS.values() if entry.applies(setup)]

    subprocess.run(["bash", "-n"], input="\n".join(commands("linux")), text=True, check=True)
    assert [line for line in commands("windows") if re.search(r"\b(export|unset|sudo|ulimit|env -u) ", line)] == []


@pytest.mark.parametrize(
    ("architecture", "override"),
    [("gfx1032", "10.3.0"), ("gfx1151", "11.0.0"), ("gfx1010", None), ("gfx942", None), (None, None)],
)
def test_a_probe_is_offered_an_override_only_where_it_is_known_to_work(architecture, override):
    offered = variable_remedies("matmul", architecture)
    assert offered.get("no-kernels", {}).get("HSA_OVERRIDE_GFX_VERSION") == override
    assert offered["hipblaslt-fails"]["TORCH_BLAS_PREFER_HIPBLASLT"] == "0"


def test_remedies_for_probes_fit_the_probe_and_the_gpu():
    assert list(variable_remedies("training", "gfx942")) == ["hipblaslt-fails"]
    assert "expandable-segments-corrupt" in variable_remedies("training", "gfx1201")
    assert all(set(entry.probes) <= set(PROBES) for entry in PROBLEMS.values())


def test_a_page_says_that_its_remedy_ran_on_rocm_just_where_a_round_trip_shows_it():
    sections = (ROOT / "docs/known-failures.md").read_text().split("\n### ")[1:]
    claimed = {section.split()[0] for section in sections if "The remedy ran on AMD's library" in section}
    assert claimed == {trip.problem for trip in TRIPS} and len(claimed) >= 15
    assert REAL.keys() == {trip.problem for trip in TRIPS if not trip.says}
