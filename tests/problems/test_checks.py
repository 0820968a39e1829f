import os
import stat
import sys

import pytest

from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.hardware.topology import NODES
from tests.support.installations import found
from tests.support.machines import write_torch


def minors():
    return [gpu.render_minor - 128 for gpu in visible_gpus(os.environ)]


@pytest.mark.parametrize(
    ("build", "files", "severity", "words"),
    [
        ({"cuda": "12.8"}, {}, "error", "is a CUDA build"),
        ({"cuda": "12.8"}, {"dev/nvidiactl": ""}, "info", "is a CUDA build"),
        ({}, {"dev/kfd": None}, "error", "is a CPU build"),
        (None, {}, "error", "is not installed"),
    ],
)
def test_torch_build(sysroot, install_torch, monkeypatch, build, files, severity, words):
    sysroot.make("gfx1100").write(files)
    if build is None:
        monkeypatch.setitem(sys.modules, "torch", None)
    else:
        install_torch("2.9.1", **build)
    [finding] = found("torch-build")
    assert (finding.id, finding.severity) == ("torch-build", severity)
    assert words in finding.message


def test_any_torch_is_fine_without_an_amd_gpu(sysroot, install_torch):
    install_torch("2.9.1", cuda="12.8")
    assert found("torch-build") == []
    sysroot.make().write({"dev/kfd": None})
    assert found("torch-build") == found("device-access") == []


@pytest.mark.parametrize(
    ("files", "severity", "cause", "remedy"),
    [
        ({"dev/kfd": None}, "error", "/dev/kfd is missing", "--device=/dev/kfd"),
        ({"dev/kfd": "EPERM"}, "error", "/dev/kfd is forbidden", "--bind /dev/kfd,/dev/dri"),
        ({"dev/kfd": "EACCES"}, "error", "may not open /dev/kfd", "usermod -aG render,video"),
        ({"dev/dri/renderD129": "EACCES"}, "error", "may not open /dev/dri/renderD129", "--group-add $(stat -c %g"),
        ({"dev/dri/renderD128": None, f"{NODES}/2/properties": "EPERM"}, "error", "Every GPU", "--device=/dev/dri"),
        ({"dev/dri/renderD128": "EPERM"}, "info", "1 of the 2 GPUs", "--device=/dev/dri"),
        ({f"{NODES}/1/properties": "junk"}, "info", "unknown", "rocminfo"),
    ],
)
def test_device_access(sysroot, files, severity, cause, remedy):
    sysroot.make("gfx90a", "gfx90a").write(files)
    sysroot.export(HIP="0")
    [finding] = found("device-access") + found("visible-devices")
    assert (finding.id, finding.severity) == ("device-access", severity)
    assert cause in finding.message
    assert remedy in finding.remedy


@pytest.mark.parametrize(
    ("group", "name", "flag"),
    [(44, "video", "44"), (987654, "987654", "987654"), (65534, "render,video", "$(stat -c %g /dev/kfd)")],
)
def test_the_remedy_names_the_group_of_a_real_device(sysroot, monkeypatch, group, name, flag):
    sysroot.make("gfx90a").write({"dev/kfd": "EACCES"})
    device = os.stat_result((stat.S_IFCHR | 0o660, 0, 0, 1, 0, group, 0, 0, 0, 0))
    with monkeypatch.context() as patched:
        patched.setattr("pathlib.Path.stat", lambda *_, **__: device)
        patched.setattr("pathlib.Path.is_char_device", lambda _: True)
        patched.setattr("pathlib.Path.group", lambda _: {44: "video"}[group])
        [finding] = found("device-access")
    assert f"usermod -aG {name} " in finding.remedy
    assert finding.remedy.endswith(f"--group-add {flag}")


def test_a_mistyped_sysroot_is_named(sysroot):
    sysroot.root.rmdir()
    [finding] = found("device-access")
    assert finding.severity == "warning"
    assert f"{sysroot.root} is not a folder" in finding.message


@pytest.mark.parametrize(
    ("variables", "severity", "mended"),
    [
        ({"ROCR": "2,3", "HIP": "2,3", "CUDA": "2,3"}, "error", [2, 3]),
        ({"ROCR": "1,2", "CUDA": "1,2"}, "warning", [1, 2]),
        ({"ROCR": "1,2,3", "HIP": "3"}, "error", [3]),
        ({"ROCR": "3", "HIP": "0,1"}, "error", [3]),
        ({"HIP": '"1,2"'}, "warning", [1, 2]),
        ({"HIP": "1, 2"}, "warning", [1, 2]),
        ({"HIP": "1,9,2"}, "warning", [1, 2]),
        ({"ROCR": "1,1,2"}, "warning", [1, 2]),
        ({"ROCR": '"1,2"', "HIP": "0"}, "error", [1]),
        *(({"CUDA": value}, "error", [0, 1, 2, 3]) for value in ("", "all", "$(touch x)")),
    ],
)
def test_visible_devices(sysroot, paste, variables, severity, mended):
    sysroot.make(*["gfx90a"] * 4).export(**variables)
    [finding] = found("visible-devices")
    assert (finding.id, finding.severity) == ("visible-devices", severity)
    paste(finding.remedy)
    assert found("visible-devices") == []
    assert minors() == mended


@pytest.mark.parametrize(
    "variables",
    [{"ROCR": "2,3", "HIP": "1,0"}, {"HIP": "1,"}, {"HIP": "0", "CUDA": "9"}, {"ROCR": "GPU-A1, 2"}],
)
def test_masks_that_work_are_left_alone(sysroot, variables):
    sysroot.make(*["gfx90a"] * 4).export(**variables)
    assert found("visible-devices") == []


@pytest.mark.parametrize(
    ("gpus", "variables", "severity", "mended"),
    [
        (["gfx1150"], {"OVERRIDE": "10.3.0"}, "error", ["gfx1150"]),
        (["gfx942"], {"OVERRIDE": "9.0.10"}, "error", ["gfx942"]),
        (["gfx1100"], {"OVERRIDE": ""}, "error", ["gfx1100"]),
        (["gfx1100"], {"OVERRIDE_1": "gfx1100"}, "error", ["gfx1100"]),
        (["gfx1100"], {"OVERRIDE_5": "gfx1100"}, "warning", ["gfx1100"]),
        (["gfx1100"], {"OVERRIDE": "11.9.9"}, "warning", ["gfx1100"]),
        (["gfx1100", "gfx1032"], {"OVERRIDE": "10.3.0"}, "error", ["gfx1100", "gfx1030"]),
    ],
)
def test_gfx_override(sysroot, paste, gpus, variables, severity, mended):
    sysroot.make(*gpus).export(**variables)
    [finding] = found("gfx-override")
    assert (finding.id, finding.severity) == ("gfx-override", severity)
    paste(finding.remedy)
    assert found("gfx-override") == []
    assert [gpu.arch for gpu in visible_gpus(os.environ)] == mended


@pytest.mark.parametrize(
    ("gpus", "variables"),
    [
        (["gfx1032"], {"OVERRIDE": "10.3.0"}),
        (["gfx1103", "gfx1150"], {"OVERRIDE": "11.0.0"}),
        (["gfx1300"], {"OVERRIDE": "13.0.0"}),
        (["gfx1102", "gfx1036"], {"OVERRIDE": "11.0.0", "HIP": "0"}),
        (["gfx1102", "gfx1032"], {"OVERRIDE": "11.0.0", "OVERRIDE_2": "10.3.0"}),
    ],
)
def test_overrides_that_work_are_left_alone(sysroot, gpus, variables):
    sysroot.make(*gpus).export(**variables)
    assert found("gfx-override") == []


@pytest.mark.parametrize(
    ("gpus", "variables", "mended"),
    [
        (["gfx1036", "gfx1100"], {}, [1]),
        (["gfx1030", "gfx1036"], {"OVERRIDE": "10.3.0"}, [0]),
        (["gfx1100", "gfx906", "gfx90c"], {"ROCR": "2,1"}, [1]),
    ],
)
def test_integrated_gpu(sysroot, paste, gpus, variables, mended):
    sysroot.make(*gpus).export(**variables)
    [finding] = found("integrated-gpu")
    assert (finding.id, finding.severity) == ("integrated-gpu", "warning")
    paste(finding.remedy)
    assert found("integrated-gpu") == []
    assert minors() == mended


@pytest.mark.parametrize("gpus", [["gfx1151"], ["gfx1036", "gfx1300"]])
def test_an_integrated_gpu_is_fine_beside_no_known_discrete_one(sysroot, gpus):
    sysroot.make(*gpus)
    assert found("integrated-gpu") == []


@pytest.mark.parametrize(
    ("release", "old"), [("0.49.2", True), ("0.9.0", True), ("0.50.0.dev0", True), ("0.50.0", False), ("junk", False)]
)
def test_bitsandbytes_release(tmp_path, monkeypatch, release, old):
    (tmp_path / "bitsandbytes-0.dist-info").mkdir()
    (tmp_path / "bitsandbytes-0.dist-info/METADATA").write_text(f"Name: bitsandbytes\nVersion: {release}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [finding.id for finding in found("bitsandbytes-release")] == ["bitsandbytes-release"] * old


def test_bitsandbytes_release_does_not_matter_on_cuda(wheels):
    wheels.add("bitsandbytes", "0.49.2")
    write_torch(wheels.folder, "2.9.1+cu128", cuda="12.8")
    assert found("bitsandbytes-release") == []


def test_a_strix_halo_beside_a_card_is_offered_too(sysroot):
    sysroot.make("gfx1151", "gfx1031")
    assert found("integrated-gpu")[0].remedy.startswith("export HIP_VISIBLE_DEVICES=1  # Or 0, for the gfx1151")


@pytest.mark.parametrize(
    ("variables", "severity"),
    [
        *(({name: "0,1"}, "error") for name in ("ROCR", "HIP", "CUDA", "SLURM_JOB_GPUS")),
        ({"SLURM_GPUS_ON_NODE": "8"}, "error"),
        *(
            (it, "info")
            for it in ({}, {"SLURM_GPUS_ON_NODE": "0"}, {"HIP": "-1"}, {"CUDA": ""}, {"ROCR": "NoDevFiles"})
        ),
    ],
)
def test_no_driver_is_an_error_where_gpus_were_allocated(sysroot, install_torch, variables, severity):
    install_torch(hip="6.4.1")
    sysroot.export(**variables)
    assert [finding.severity for finding in found("device-access")] == [severity]


@pytest.mark.parametrize(("mask", "may_be_lost"), [("4,5,6,7", True), ("4,5,5", False)])
def test_a_mask_that_ends_just_past_the_last_gpu_may_show_a_lost_one(sysroot, mask, may_be_lost):
    sysroot.make(*["gfx942"] * 7).export(ROCR=mask)
    [finding] = found("visible-devices")
    assert ("may be lost" in finding.message) == may_be_lost


@pytest.mark.parametrize("names", [["ROCR"], ["HIP"], ["CUDA"], ["ROCR", "HIP", "CUDA"]])
def test_a_mask_with_more_gpus_than_the_node_has_is_not_shortened(sysroot, names):
    sysroot.make(*["gfx942"] * 7).export(**dict.fromkeys(names, "0,1,2,3,4,5,6,7"))
    [finding] = found("visible-devices")
    assert "may be lost" in finding.message and "VISIBLE_DEVICES" not in finding.remedy
