import builtins
import importlib.util
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest

import hf_rocm_patches
from hf_rocm_patches.testing.simulation import fake_gpu, fake_sysfs, simulated
from tests.support.interpreters import interpreter
from tests.support.machines import ACCELERATE_SWEEP, accelerate_on_rocm, spelled_out

PERMITTED = os.sched_getaffinity(0)
FIRST, SECOND = min(PERMITTED), max(PERMITTED)
pytestmark = pytest.mark.skipif(FIRST == SECOND, reason="needs two CPUs")

AMDSMI = """
amdsmi_init = amdsmi_shut_down = lambda: None
amdsmi_get_processor_handles = lambda: range(8)
amdsmi_topo_get_numa_node_number = lambda handle: handle // 4
"""


@pytest.fixture(params=ACCELERATE_SWEEP)
def python(request):
    return accelerate_on_rocm(*request.param)


def two_sockets(**variables):
    """GPUs 0 to 3 are next to one real CPU, and 4 to 7 next to another and to one that does not exist."""
    fake_gpu("gfx90a")
    root = fake_sysfs(["gfx90a"] * 8, sockets=[f"{FIRST}", f"{SECOND},9999"])
    os.environ.update(spelled_out(variables))
    logging.basicConfig(level=logging.INFO, force=True)
    return root


def bind(rank, **options):
    from accelerate.utils.environment import override_numa_affinity

    override_numa_affinity(local_process_index=rank, **options)
    return os.sched_getaffinity(0)


@pytest.mark.parametrize(
    ("variables", "rank", "cpu"),
    [
        ({}, 3, FIRST),
        ({}, 4, SECOND),
        ({"HIP": "4,5,6,7"}, 0, SECOND),
        ({"CUDA": "7,0"}, 1, FIRST),
        ({"ROCR": "2,3,4,5", "HIP": "2,0"}, 0, SECOND),
        ({"ROCR": "2,3,4,5", "HIP": "2,0"}, 1, FIRST),
        ({"ROCR": "1"}, 5, FIRST),
    ],
)
def test_binds_next_to_the_ranks_gpu(python, variables, rank, cpu):
    assert python.call(lambda: two_sockets(**variables) and bind(rank)) == {cpu}
    assert python.output.count(f"INFO:hf_rocm_patches:hf_rocm_patches: numa-affinity: bound local rank {rank}") == 1


def test_stock_binds_the_wrong_socket_where_it_has_amdsmi():
    def with_amdsmi(patched):
        root = two_sockets(HIP="4,5,6,7")
        Path("amdsmi-1.dist-info").mkdir()
        Path("amdsmi-1.dist-info/METADATA").write_text("Name: amdsmi\nVersion: 1\n")
        Path("amdsmi.py").write_text(AMDSMI)
        sys.path.insert(0, os.getcwd())
        real_open = open
        builtins.open = lambda path, *args, **kwargs: real_open(
            f"{root}{path}" if str(path).startswith("/sys/") else path, *args, **kwargs
        )
        if not patched:
            hf_rocm_patches.revert()
        return bind(0)

    assert [accelerate_on_rocm().call(with_amdsmi, patched) for patched in (False, True)] == [{FIRST}, {SECOND}]


@pytest.mark.parametrize("rank", ["0", "4"])
def test_never_leaves_the_permitted_cpus_and_each_rank_says_so_itself(python, rank):
    def restricted():
        two_sockets(RANK=rank)
        os.sched_setaffinity(0, {FIRST})
        return bind(4)

    assert python.call(restricted) == {FIRST}
    assert f"WARNING:hf_rocm_patches:hf_rocm_patches: rank {rank}: numa-affinity" in python.output
    assert "may use none of those on NUMA node 1" in python.output


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("sys/bus/pci/devices/0000:10:00.0/numa_node", "-1", "names no NUMA node"),
        ("sys/devices/system/node/node0/cpulist", "junk", "names no NUMA node"),
        ("sys/class/kfd/kfd/topology/nodes/2/properties", "junk", "does not show which GPU"),
    ],
)
def test_an_unknown_node_changes_nothing(python, name, text, why):
    def damaged():
        path = two_sockets() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return bind(0)

    assert python.call(damaged) == PERMITTED
    assert why in python.output


def test_a_refused_call_does_not_end_the_job(python):
    def refused():
        two_sockets()
        os.sched_getaffinity = lambda _: {9999}  # The kernel rejects a set without a real CPU.
        bind(4)

    python.call(refused)
    assert "the system refused" in python.output


def test_a_second_call_may_move_to_the_other_socket(python):
    assert python.call(lambda: two_sockets() and [bind(rank) for rank in (0, 4, 0)]) == [{FIRST}, {SECOND}, {FIRST}]


@pytest.mark.parametrize(("verbose", "debug", "said"), [(True, "0", True), (None, "1", True), (False, "1", False)])
def test_verbose_still_lists_the_cpus(python, verbose, debug, said):
    python.call(lambda: two_sockets(ACCELERATE_DEBUG_MODE=debug) and bind(0, verbose=verbose))
    assert (f"accelerate.utils.environment:Process 0 runs on the CPUs [{FIRST}]" in python.output) is said


def test_a_sites_own_binding_runs_as_it_is(tmp_path, rocm_torch):
    """An edited copy of accelerate shadows the installed release."""
    installed = Path(importlib.util.find_spec("accelerate").origin).parent
    module = shutil.copytree(installed, tmp_path / "accelerate") / "utils/environment.py"
    line = '    if verbose is None:\n        verbose = parse_flag_from_env("ACCELERATE_DEBUG_MODE", False)\n'
    module.write_text(module.read_text().replace(line, "    return print('the site binds')\n"))

    python = interpreter(preload=(), path=[tmp_path, rocm_torch])
    assert python.call(lambda: two_sockets() and bind(4)) == PERMITTED
    assert "the site binds" in python.output and "without the fix" in python.output


def test_without_a_gpu_nothing_happens_as_in_stock(python):
    assert python.call(lambda: fake_sysfs(["gfx90a"], [f"{FIRST}"]) and bind(0)) == PERMITTED


def test_the_reproducer_takes_a_real_gpu_within_the_allocation(python):
    def on_real_machine():
        from hf_rocm_patches.patches.accelerate.numa_affinity.reproducer import REPRODUCER

        two_sockets(ROCR="1,4,5", HIP="0,2")
        simulated.clear()
        REPRODUCER.run()
        return os.environ["HIP_VISIBLE_DEVICES"], simulated

    assert python.call(on_real_machine) == ("2", [])
