"""torch's kernels, its companions, and the line that replaces them."""

import shlex

import pytest
from packaging.requirements import Requirement

from hf_rocm_patches.hardware.kernels import built_architectures
from hf_rocm_patches.problems import Setup
from hf_rocm_patches.problems.common.installing import install_torch
from tests.support.installations import found

USUAL = ("gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100")
SPLIT = {"version": "2.13.0+rocm10.0.0", "hip": "7.15.1", "requires": ['amd-torch-device-gfx1151; extra == "device"']}


def wheels_in(line):
    """As a shell and pip read it."""
    words = shlex.split(line, comments=True)
    return {it.name: it for it in map(Requirement, words[words.index("--index-url") + 2 :])}


@pytest.mark.parametrize(
    ("files", "built"),
    [
        ({}, None),
        ({"torch/lib/rocblas/library/Kernels.so-000-gfx90a-xnack+.hsaco": ""}, {"gfx90a"}),
        ({"_rocm_sdk_libraries_gfx110X_all/bin/rocblas/library/TensileLibrary_lazy_gfx1102.dat": ""}, {"gfx1102"}),
        ({"_rocm_sdk_libraries/lib/rocblas/library/gfx1151/Tensile.dat": ""}, {"gfx1151"}),
        ({"torch/lib/libtorch_python.so": "\0gfx1100\0gfx942:xnack+ gfx950\0"}, {"gfx942", "gfx950"}),
        ({"torch/lib/libtorch_python.so": "\0gfx942\0"}, None),
        ({"torch/lib/torch_python.dll": "\0gfx942 gfx11-generic\0"}, None),
        ({"torch/lib/libtorch_python.so": "\0gfx900 gfx906\0", "torch/lib/rocblas/library/gfx906.dat": ""}, {"gfx906"}),
        ({"torch/lib/libtorch_python.so": "", "amd_torch_device_gfx1100-2.11.0.dist-info/METADATA": ""}, None),
    ],
)
def test_the_kernels_are_read_from_the_wheels_files(wheels, files, built):
    wheels.torch().write(files)
    assert built_architectures() == built


@pytest.mark.parametrize(
    ("gpus", "variables", "pasted"),
    [
        (["gfx1031"], {}, "export HSA_OVERRIDE_GFX_VERSION=10.3.0 "),
        (["gfx1100", "gfx1032"], {}, "export HSA_OVERRIDE_GFX_VERSION_2=10.3.0 "),
        (["gfx1032"], {"OVERRIDE": "10.3.1"}, "export HSA_OVERRIDE_GFX_VERSION=10.3.0 "),
        (["gfx1100"], {"OVERRIDE": "11.0.2"}, "unset HSA_OVERRIDE_GFX_VERSION"),
    ],
)
def test_a_variable_mends_missing_kernels(sysroot, wheels, paste, gpus, variables, pasted):
    sysroot.make(*gpus).export(**variables)
    wheels.torch(kernels=USUAL)
    [finding] = found("torch-kernels")
    severity = "info" if gpus == ["gfx1031"] else "error"  # There a job sets it by itself.
    assert (finding.id, finding.severity, finding.remedy[: len(pasted)]) == ("torch-kernels", severity, pasted)
    paste(finding.remedy)
    assert found("torch-kernels") + found("gfx-override") == []


@pytest.mark.parametrize(
    ("gpu", "kernels", "stopgap"),
    [
        ("gfx1151", USUAL, True),
        ("gfx1151", ["gfx942"], False),
        ("gfx1031", ["gfx1100"], False),
        *((gpu, USUAL, False) for gpu in ("gfx900", "gfx950", "gfx1010", "gfx1103", "gfx1201")),
    ],
)
def test_an_override_is_advised_only_where_it_works(sysroot, wheels, gpu, kernels, stopgap):
    sysroot.make(gpu, gpu)
    wheels.torch(kernels=kernels)
    [finding] = found("torch-kernels")
    assert wheels_in(finding.remedy)["torch"].extras == {f"device-{gpu}"}
    assert ("HSA_OVERRIDE" in finding.remedy) == finding.remedy.endswith("=11.0.0") == stopgap


@pytest.mark.parametrize(
    ("gpus", "variables"), [(["gfx90a"], {}), (["gfx1100", "gfx1036"], {}), (["gfx1100", "gfx1201"], {"HIP": "0"})]
)
def test_only_the_gpus_in_use_need_kernels(sysroot, wheels, gpus, variables):
    sysroot.make(*gpus).export(**variables)
    wheels.torch(kernels=USUAL)
    assert found("torch-kernels") == []


def test_a_split_torch_needs_its_device_package(sysroot, wheels):
    sysroot.make("gfx1151")
    wheels.torch(**SPLIT)
    assert "no amd-torch-device package" in found("torch-kernels")[0].message
    wheels.add("amd-torch-device-gfx1100", SPLIT["version"]).add("amd-torch-device-gfx115x", SPLIT["version"])
    assert found("torch-kernels")[0].message.endswith("only for gfx1100.")
    wheels.add("amd-torch-device-gfx1151", SPLIT["version"])
    assert found("torch-kernels") == []


@pytest.mark.parametrize(
    ("hip", "kernels", "override", "warned"),
    [
        ("7.2.53211", ["gfx1100", "gfx1151"], "11.0.0", True),
        ("7.2.53211", [], "11.0.0", True),
        ("7.2.53211", [], "11.5.1", False),
        ("7.0.51831", USUAL, "11.0.0", False),
        ("6.4.43484", [], "11.0.0", False),
    ],
)
def test_the_stopgap_on_strix_halo(sysroot, wheels, hip, kernels, override, warned):
    sysroot.make("gfx1151").export(OVERRIDE=override)
    wheels.torch(hip=hip, kernels=kernels)
    assert [it.remedy for it in found("gfx-override")] == ["unset HSA_OVERRIDE_GFX_VERSION"] * warned


@pytest.mark.parametrize(
    ("gpu", "version", "new_kernel", "severities"),
    [
        ("gfx1151", "2.10.0+rocm7.1", True, ["warning"]),
        ("gfx1151", "2.9.1+rocm7.10.0", False, ["info"]),
        ("gfx1151", "2.11.0+rocm7.2", True, []),
        ("gfx1100", "2.10.0+rocm7.1", True, []),
        ("gfx1150", "2.13.0a0+rocm7.14.0a20260612", False, ["warning"]),
        ("gfx1151", "2.13.0a0+rocm7.14.0a20260608", True, []),
    ],
)
def test_runtimes_that_crash(sysroot, wheels, gpu, version, new_kernel, severities):
    sysroot.make(gpu).edit_node(1, "domain 0", "domain 0" + "\ncwsr_size 19185664" * new_kernel)
    wheels.torch(version, hip="7.1.0")
    assert [finding.severity for finding in found("torch-release")] == severities


@pytest.mark.parametrize(
    ("torch", "companion", "fault", "remedy"),
    [
        ("2.9.1+rocm6.4", ("torchvision", "0.24.1", (), "0.24.1+cu128"), "a CUDA", 'rocm6.4 "torchvision==0.24.1"'),
        ("2.9.1+rocm6.4", ("torchaudio", "2.9.1+cpu"), "a CPU", 'rocm6.4 "torchaudio==2.9.1"'),
        ("2.13.0+rocm7.2", ("torchaudio", "2.10.0+rocm7.1"), "another release", '"torchaudio==2.11.*"'),
        ("2.10.0+rocm7.1", ("torchvision", "0.24.1+rocm7.1", ["torch (==2.9.1)"]), "another release", "==0.25.0"),
        ("2.9.1+rocm7.1.1", ("torchvision", "0.24.1+rocm6.4"), "ROCm 6", '"torchvision[device-gfx1100]=='),
        ("2.7.1", ("torchaudio", "2.8.0a0"), "another release", '"torchaudio==2.11.0.3+rocm'),
        ("2.10.0+rocm7.1", ("torchcodec", "0.9.1"), "another release", 'cpu "torchcodec==0.10.*"'),
        ("2.10.0+rocm7.1", ("xformers", "0.0.30", ["torch==2.7.0"]), "another release", "uninstall -y xformers"),
        ("2.8.0+rocm6.4", ("flash-attn", "2.8.3+cu12torch2.8cxx11abiTRUE"), "a CUDA", "uninstall -y flash-attn"),
    ],
)
def test_a_companion_from_another_build(sysroot, wheels, torch, companion, fault, remedy):
    sysroot.make("gfx1100")
    wheels.torch(torch).add(*companion)
    [finding] = found("companion-wheels")
    assert (finding.id, finding.severity) == ("companion-wheels", "warning")
    assert fault in finding.message
    assert remedy in finding.remedy


@pytest.mark.parametrize(
    ("torch", "companion"),
    [
        ("2.9.1+rocm6.4", ("torchvision", "0.24.0+rocm6.4", ["torch==2.9.0"])),
        ("2.10.0.dev20250929+rocm7.0", ("torchvision", "0.25.0.dev20250930+rocm7.0")),
        ("2.8.0a0+gitfc14c65", ("torchaudio", "2.6.0a0+1a8f621")),
        ("2.9.1+git8907517", ("torchvision", "0.25.0a0+c85f008", ["torch"])),
        ("2.10.0a0+rocm7.10.0a20251031", ("torchaudio", "2.8.0a0+rocm7.10.0a20251031")),
        ("2.14.0+rocm10.1.0", ("torchaudio", "2.11.0.3+rocm10.1.0")),
        ("2.14.0+rocm10.1.0", ("torchvision", "0.29.0a0+rocm10.1.0")),
        ("2.14.0+rocm10.1.0", ("torchcodec", "0.17.0+cpu")),
        ("2.11.0+rocm7.2", ("xformers", "0.0.35", ["torch>=2.10"])),
        ("2.9.1+rocm6.4", ("flash-attn", "2.8.3", ["torch"])),
        ("2.9.1+rocm6.4", ("torchvision", "junk")),
    ],
)
def test_companions_that_work_are_left_alone(sysroot, wheels, torch, companion):
    wheels.torch(torch).add(*companion)
    assert found("companion-wheels") == []


@pytest.mark.parametrize(("record", "count"), [('"cuda": 1208, "hip": null', 1), ('"cuda": null, "hip": "6.4"', 0)])
def test_xformers_records_its_build(sysroot, wheels, record, count):
    wheels.torch().add("xformers", "0.0.33", built_as="0.0.33").write({"xformers/cpp_lib.json": record})
    assert len(found("companion-wheels")) == count


@pytest.mark.parametrize(("triton", "count"), [("3.6.0", 1), ("3.5.0", 0), ("3.6.0+git1234", 0)])
def test_another_triton_in_torchs_folder(sysroot, wheels, triton, count):
    wheels.torch(requires=['pytorch-triton-rocm==3.5.1; platform_system == "Linux"']).add("triton", triton)
    assert [it.remedy.endswith("rocm6.4 pytorch-triton-rocm==3.5.1") for it in found("companion-wheels")] == [
        True
    ] * count


@pytest.mark.parametrize(
    ("pin", "installed", "count"),
    [
        ("pytorch-triton-rocm==3.5.1", ("pytorch-triton-rocm", "3.4.0"), 1),
        ("pytorch-triton-rocm==3.5.1", ("pytorch-triton-rocm", "3.5.1"), 0),
        ("triton==3.4.0+rocm7.1.0", ("triton", "3.1.0"), 1),
        ("triton==3.4.0+rocm7.1.0", ("triton", "3.6.0+git1234"), 0),
        ("triton==3.4.0+rocm7.1.0", ("triton", "3.6.0+rocm7.2.0.git1234"), 1),
        ("triton==3.4.0+rocm7.1.0", ("triton", "3.8.0+git669b31ac.rocm10.1.0"), 1),
        ("triton==3.5.1", ("triton", "3.6.0"), 0),
        ("triton==3.4.0+rocm7.1.0", ("triton", "3.6.0+rocm7.2.0"), 1),
        ("triton==3.4.0+rocm7.1.0", ("triton", "3.4.0+rocm7.1.0"), 0),
    ],
)
def test_torchs_own_triton_in_another_release(sysroot, wheels, pin, installed, count):
    wheels.torch(requires=[pin]).add(*installed)
    assert len(found("companion-wheels")) == count


@pytest.mark.parametrize(("needs", "count"), [("libcudart.so.12", 1), ("libamdhip64.so.6", 0)])
def test_flash_attn_s_library_shows_its_build(sysroot, wheels, needs, count):
    wheels.torch().add("flash-attn", "2.8.3", built_as="2.8.3").write({"flash_attn_2_cuda.abi3.so": f"\0{needs}\0"})
    assert len(found("companion-wheels")) == count


def test_the_install_line_keeps_a_strix_halo_and_a_card_that_this_shell_hides(sysroot, wheels):
    sysroot.make("gfx1151", "gfx1100", "gfx1201").export(HIP="1")
    wheels.torch("2.9.1", hip=None)
    [finding] = found("torch-build")
    assert wheels_in(finding.remedy)["torch"].extras == {"device-gfx1100", "device-gfx1151", "device-gfx1201"}


def test_the_install_line_suits_the_gpu_and_brings_the_companions(sysroot, wheels):
    sysroot.make("gfx1201", "gfx1036", "gfx1100")
    wheels.torch("2.9.1", hip=None).add("torchvision", "0.24.1").add("xformers", "0.0.33")
    [finding] = found("torch-build")
    both = {"device-gfx1100", "device-gfx1201"}
    assert {name: it.extras for name, it in wheels_in(finding.remedy).items()} == {"torch": both, "torchvision": both}
    assert finding.remedy.endswith("Then rebuild or uninstall xformers.")


def test_what_the_install_line_installs_passes_the_checks(sysroot, wheels):
    sysroot.make("gfx1151")
    releases = {name: str(it.specifier)[2:] for name, it in wheels_in(install_torch(Setup()).command).items()}
    wheels.torch(releases.pop("torch"), hip="7.16.0")
    for name, release in releases.items():
        wheels.add(name, release)
    assert releases.keys() == {"torchvision", "torchaudio"}
    assert found("companion-wheels") + found("torch-release") == []


@pytest.mark.parametrize(("gpu", "system"), [("gfx803", "linux"), ("gfx1250", "windows"), ("gfx942", "windows")])
def test_no_wheel_is_guessed(gpu, system):
    remedy = install_torch(Setup(architectures=frozenset([gpu]), systems=frozenset([system])))
    assert not remedy.command and remedy.note.startswith(f"No ROCm wheel of torch is known for {gpu}")
