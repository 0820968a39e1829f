"""launch-gpu-ids and igpu-*: the real accelerate and transformers choose, and HIP says which GPUs those are.

A rig's GPUs are on the PCI buses 10, 11 and so on.
"""

import json
import re

from tests.support.machines import spelled_out


def stock_and_patched(rig, *cases):
    """Each case names a function of choices.py, its arguments and its variables. Returns their answers and the log."""
    file = rig.folder / "questions.json"
    asked = [(name, flags, spelled_out(variables), on) for name, flags, variables in cases for on in (False, True)]
    file.write_text(json.dumps(asked))
    status, output = rig.run(["python", "-m", "tests.rocm.choices", str(file)])
    assert status == 0, output
    answers = json.loads(file.read_text())
    return list(zip(answers[::2], answers[1::2], strict=True)), output


def test_gpu_ids_choose_inside_what_the_scheduler_gave(rig_with):
    rows = [
        ({"HIP": "2,3,4,5"}, "4,5", (["12", "13", "14", "15"], ["14", "15"])),
        ({"HIP": "2,3,4,5"}, "1", (["12", "13", "14", "15"], ["13"])),
        ({"HIP": "2,3"}, "5", (["12", "13"], ["12", "13"])),
        ({"ROCR": "1,3,5", "HIP": "0,1,2"}, "2", (["11", "13", "15"], ["15"])),
        ({"ROCR": "3,4,5"}, "2,0", (["15", "13"], ["15", "13"])),
        ({}, "1,4", (["11", "14"], ["11", "14"])),
    ]
    cases = [("launched_script_sees", [f"--gpu_ids={ids}"], variables) for variables, ids, _ in rows]
    answers, _ = stock_and_patched(rig_with(*["gfx90a"] * 6), *cases)
    assert answers == [expected for *_, expected in rows]


def test_no_rank_and_no_layer_goes_to_the_integrated_gpu(rig_with):
    rig = rig_with("gfx1100", "gfx1031", "gfx1031", "gfx1036")
    rig.write({"dev/dri/renderD128": None})  # So that HIP's numbers are not the kernel's.
    settings = [{}, {"OVERRIDE": "10.3.0"}]  # With it, HIP reports one architecture for all.
    cases = [(name, [], variables) for name in ("default_ranks_take", "device_map_takes") for variables in settings]
    answers, _ = stock_and_patched(rig, *cases)
    assert answers == [(["11", "12", "13"], ["11", "12"])] * 4


def test_where_the_integrated_gpu_comes_first(rig_with):
    rig = rig_with("gfx1036", "gfx1100")
    cases = [(name, [], {}) for name in ("trainer_takes", "device_map_takes", "default_ranks_take")]
    (trainer, device_map, _), output = stock_and_patched(rig, *cases)
    assert trainer == (["10", "10", 2], ["11", "11", 1])
    assert device_map == (["10", "11"], ["11"])
    [advice] = re.findall(r"igpu-launch: .* start the job with (\S+)\. ", output)
    job = f"{advice} python -c 'from tools.vgpu import hip; print(hip.devices())'"
    assert rig.run(["sh", "-c", job]) == (0, "[('gfx1100', '0000:11:00.0')]\n")
