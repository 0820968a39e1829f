"""HIP itself says which GPUs a process sees, and `visible_gpus` must have said the same."""

import json
import random

import pytest

from hf_rocm_patches.hardware.topology import NODES
from tests.support.machines import spelled_out
from tests.support.topologies import Card, machine

# KFD's order is not that of the addresses, one GPU has no unique id, and two partitions share theirs.
FILES, GPUS = machine(
    [
        Card("gfx1036", 100306, "0000:0e:00.0"),
        Card("gfx1100", 110000, "0000:03:00.0", unique_id=0xC1AB << 48),
        Card("gfx90a", 90010, "0001:07:00.0", socket=1, unique_id=0xC2CD << 48),
        Card("gfx942", 90402, "0000:09:00.0", unique_id=0xABC, partitions=2),
    ],
    sockets=2,
)
ODD_ENTRIES = [
    *("", " ", "-1", "-0", "all", "x", "1x", "5", "01", "08", "+1", "0x2", " 1", "2 ", "3\n", "4294967297"),
    *("GPU-", "GPU-c", "GPU-c1", "gpu-c2", "GPU-C2", "GPU-XX", "GPU-0", "GPU-f", "c1ab", GPUS[2]["uuid"] + "0"),
]
OVERRIDES = ["10.3.0", "11.0.0", "9.0.10", "9.4.2", "12.0.1", " 11.0.2", "+11.0.1", "011.5.1", "0.0.0", "11.0.9"]
BAD_OVERRIDES = ["", "11.0", "gfx1100", "9.0.a", "11.0.0 ", "11.0.0.0", "64.0.0", "11.0.256", '"11.0.0"']


def random_mask(generator):
    pools = [list("01234"), [gpu["uuid"] for gpu in GPUS[1:]], ODD_ENTRIES]
    mask = ",".join(map(generator.choice, generator.choices(pools, (12, 2, 3), k=generator.randint(1, 6))))
    return f'"{mask}"' if generator.random() < 0.05 else mask


def random_variables(generator):
    masks = {name: random_mask(generator) for name in ("ROCR", "HIP", "CUDA") if generator.random() < 0.4}
    names = [name for name in ("OVERRIDE", *(f"OVERRIDE_{node}" for node in range(7))) if generator.random() < 0.15]
    return masks | {name: generator.choice(OVERRIDES * 8 + BAD_OVERRIDES) for name in names}


def shown_under(rig, settings):
    """Fails wherever we predicted otherwise."""
    file = rig.folder / "settings.json"
    file.write_text(json.dumps([spelled_out(variables) for variables in settings]))
    status, output = rig.run(["python", "-m", "tests.rocm.oracle", str(file)])
    assert status == 0, output
    answers = json.loads(file.read_text())
    # Debian's runtime has its assertions on, and aborts on some lists that leave AMD's with no GPU.
    allowed = [[], "a crash"] if "Assertion" in output else [[]]
    wrong = [
        (variables, predicted, shown)
        for variables, (predicted, shown) in zip(settings, answers, strict=True)
        if shown not in ([predicted] if predicted else allowed)
    ]
    assert wrong == []
    return [predicted for predicted, _ in answers]


def test_each_odd_value(rig_with):
    masks = [{name: form.format(it)} for name in ("ROCR", "HIP") for it in ODD_ENTRIES for form in ("{}", "4,{},0")]
    overrides = [{name: value} for name in ("OVERRIDE", "OVERRIDE_3") for value in OVERRIDES + BAD_OVERRIDES]
    others = [{"HIP": '""', "CUDA": "1"}, {"HIP": "", "CUDA": "1"}, {"GPU_DEVICE_ORDINAL": "1"}]
    everything, *_ = shown_under(rig_with(files=FILES), [{}, *masks, *overrides, *others])
    assert [arch for arch, _ in everything] == [gpu["arch"] for gpu in GPUS]


def test_random_masks_and_overrides(rig_with):
    generator = random.Random(1)
    answers = shown_under(rig_with(files=FILES), [random_variables(generator) for _ in range(300)])
    assert set(map(len, answers)) == {0, 1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ({"dev/dri/renderD129": None}, 4),
        ({"dev/dri/renderD129": "EPERM"}, 4),
        ({f"{NODES}/3/properties": "EPERM", f"{NODES}/3/gpu_id": "EPERM"}, 4),
        ({"dev/dri/renderD129": "EACCES"}, 0),
        ({"dev/kfd": "EACCES"}, 0),
        ({"dev/kfd": None}, 0),
    ],
    ids=["no render node", "cgroup", "cgroup over sysfs", "no group", "no group for kfd", "no kfd"],
)
def test_a_container_that_withholds_a_device(rig_with, changes, left):
    rig, generator = rig_with(files=FILES), random.Random(2)
    rig.write(changes)
    unmasked, *_ = shown_under(rig, [{}, *(random_variables(generator) for _ in range(10 * left))])
    assert len(unmasked) == left
