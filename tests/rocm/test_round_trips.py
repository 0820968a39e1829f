"""The real library fails, `explain` answers, exactly its command is run in a shell, and the library succeeds."""

import json

import pytest

from tests.rocm.jobs import convolve
from tests.rocm.round_trips import NO_DEVICE, TRIPS
from tests.support.real_messages import REAL
from tools.overlays import python_path
from tools.vgpu.rig import Container


def explained(rig, log, **options):
    (rig.folder / "job.log").write_text(log)
    _, output = rig.run(["hf-rocm-patches", "explain", "--json", "--log", "job.log"], **options)
    return {match["id"]: match for match in json.loads(output)["matches"]}


@pytest.mark.parametrize("trip", TRIPS, ids=lambda trip: ", ".join(filter(None, [trip.problem, trip.case])))
def test_the_printed_command_cures_it(debian_rig_with, trip):
    rig = debian_rig_with(*trip.gpus.split())
    trip.prepare(rig)
    (rig.folder / "job.py").write_text(f"from tools.vgpu import hip, libraries\n{trip.job}")
    container = Container(read_only=[rig.folder / name for name in trip.read_only])
    options = {"container": container, "path": python_path(*trip.releases), **trip.variables}

    def run(command=""):
        """With no patch on, which might cure it instead."""
        return rig.run(["sh", "-ec", f"{trip.shell}\n{command}\npython job.py"], HF_ROCM_PATCHES="0", **options)

    status, log = run()
    assert status and (trip.says or REAL[trip.problem]) in log.replace(str(rig.stack.folder), ""), log
    causes = explained(rig, log, **options)
    assert next(name for name in causes if name not in trip.after) == trip.problem, log
    status, log = run(causes[trip.problem]["command"])
    assert status == 0, log


@pytest.mark.parametrize(
    ("changes", "problem"),
    [({"dev/kfd": "EACCES"}, "gpu-not-permitted"), ({"dev/kfd": None}, "gpu-not-permitted"), ({}, "no-gpu-driver")],
    ids=["no group", "not passed in", "no driver"],
)
def test_what_only_an_administrator_can_cure_gets_its_cause(rig_with, changes, problem):
    rig = rig_with("gfx1100")
    rig.write(changes) if changes else rig.unload_driver()
    status, log = rig.python("from tools.vgpu import hip; hip.malloc()")
    assert status and NO_DEVICE in log, log
    assert next(iter(explained(rig, log))) == problem


def test_a_page_fault_gets_its_cause(rig_with):
    rig = rig_with("gfx90a")
    status, log = rig.python("from tools.vgpu import hip; hip.launch()", VGPU_FAULT="memory", VGPU_FAULT_IN="add_one")
    assert status and "gpu-memory-fault" in explained(rig, log), log


@pytest.mark.parametrize("folder", ["home", "/tmp"])
def test_the_hint_for_miopens_unknown_error_looks_at_the_folders_first(debian_rig_with, folder):
    rig = debian_rig_with("gfx1100")
    _, log = convolve(rig, read_only=[rig.folder / folder], HF_ROCM_PATCHES_DISABLE="miopen-cache")
    problem = "miopen-cache-unusable" if folder == "home" else "temporary-folder-unusable"
    assert "RuntimeError: miopenStatusUnknownError" in log and f"More: `hf-rocm-patches explain {problem}`" in log, log
