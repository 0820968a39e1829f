"""`visible-devices`, where torch's reading of the variables differs from HIP's."""

import os
import shlex

import pytest

from hf_rocm_patches.hardware import visible_gpus
from tests.support.installations import found


@pytest.mark.parametrize(
    ("variables", "severity", "words", "mended"),
    [
        ({"ROCR": "0,1,2,3", "CUDA": "0"}, "warning", "HIP has 1 GPU, but torch", [0]),
        ({"ROCR": "4,5,6", "CUDA": "2,0"}, "warning", "can give 3", [6, 4]),
        ({"ROCR": "4,5,"}, "warning", "can give 3", [4, 5]),
        ({"HIP": '"1,2"'}, "warning", "can give 0", [1, 2]),
        ({"HIP": '""'}, "warning", "can give 0", list(range(8))),
        ({"ROCR": "5", "HIP": "0,1,2,3"}, "error", "device_count() raises", [5]),
        ({"ROCR": "5", "HIP": "0,"}, "error", "device_count() raises", [5]),
        ({"ROCR": "5", "HIP": "5,6", "CUDA": "5,6"}, "error", "device_count() raises", [5]),
        ({"ROCR": "1,2,3", "CUDA": "3"}, "error", "selects no GPU", [3]),
    ],
)
def test_the_remedy_makes_torch_and_hip_agree(sysroot, monkeypatch, variables, severity, words, mended):
    sysroot.make(*["gfx90a"] * 8).export(**variables)
    [finding] = found("visible-devices")
    assert (finding.id, finding.severity) == ("visible-devices", severity)
    assert words in finding.message
    command, *assignments = shlex.split(finding.remedy, comments=True)
    assert command == "export"
    for assignment in assignments:
        monkeypatch.setenv(*assignment.split("="))
    assert found("visible-devices") == []
    assert [gpu.render_minor - 128 for gpu in visible_gpus()] == mended
    assert os.environ.get("CUDA_VISIBLE_DEVICES") in (None, os.environ["HIP_VISIBLE_DEVICES"])


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"ROCR": "4,5"},
        {"ROCR": "4,5", "CUDA": "1,0"},
        {"ROCR": "4,5", "HIP": "1"},
        {"HIP": "GPU-a1"},
        {"CUDA": "1,"},
    ],
)
def test_where_they_agree_there_is_no_finding(sysroot, variables):
    sysroot.make(*["gfx90a"] * 8).export(**variables)
    assert found("visible-devices") == []


@pytest.mark.parametrize(("hip", "severities"), [("7.1", ["error"]), (None, [])])
def test_a_rocm_torch_raises_also_where_the_gpus_are_unknown(sysroot, install_torch, hip, severities):
    install_torch(hip=hip)
    sysroot.export(ROCR="0", HIP="0,1")
    assert [finding.severity for finding in found("visible-devices")] == severities
