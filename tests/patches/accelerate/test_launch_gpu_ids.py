import json
import logging
import os
import socket
import sys
from pathlib import Path

import pytest

import hf_rocm_patches
from hf_rocm_patches.testing.sysfs import write_machine
from tests.support.interpreters import run_command
from tests.support.machines import ACCELERATE_SWEEP, accelerate_on_rocm, spelled_out

HIP, CUDA = "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
EIGHT = "0,1,2,3,4,5,6,7"
TARGETS = ["prepare_multi_gpu_env", "prepare_simple_launcher_cmd_env", "prepare_deepspeed_cmd_env"]


@pytest.fixture(params=ACCELERATE_SWEEP)
def python(request):
    return accelerate_on_rocm(*request.param)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def changes(variables, gpu_ids, machines=1, ranks=1):
    """For each target, what the patch changes in the environment that it returns, beside keeping CUDA_ like HIP_."""
    import torch
    from accelerate.commands import launch

    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")  # Or 1.16 sets no variable.
    os.environ.update(spelled_out(variables))
    logging.basicConfig(level=logging.INFO, force=True)
    options = (
        f"--num_processes {ranks} --num_machines {machines} --machine_rank 0 --mixed_precision no --dynamo_backend no"
    )
    options += f" --main_process_ip 127.0.0.1 --main_process_port {free_port()} train.py"

    def prepare(target):
        arguments = launch.launch_command_parser().parse_args(options.split())
        vars(arguments).update(gpu_ids=gpu_ids, use_cpu=False, deepspeed_fields_from_accelerate_config="")
        result = getattr(launch, target)(args=arguments)
        return result if isinstance(result, tuple) else (None, result)

    before = dict(os.environ)
    patched = [prepare(target) for target in TARGETS]
    assert dict(os.environ) == before
    hf_rocm_patches.revert("launch-gpu-ids")
    stock = [prepare(target) for target in TARGETS]
    for (_, ours), (_, theirs) in zip(patched, stock, strict=True):
        if ours != theirs or (HIP in ours and CUDA in ours and machines == 1):
            assert ours.pop(CUDA) == ours[HIP]
            del theirs[CUDA]
    assert [(command, set(environment) - {HIP}) for command, environment in patched] == [
        (command, set(environment) - {HIP}) for command, environment in stock
    ]
    return [dict(ours.items() - theirs.items()) for (_, ours), (_, theirs) in zip(patched, stock, strict=True)]


@pytest.mark.parametrize(
    ("variables", "gpu_ids", "becomes"),
    [
        ({"ROCR": EIGHT}, "4,5", "4,5"),
        ({"HIP": EIGHT}, "4,5", "4,5"),
        ({"HIP": "4,5,6,7"}, "2,3", "6,7"),
        ({"HIP": "4,5,6,7"}, "7,4", "7,4"),
        ({"HIP": "2,3,4,5"}, "1,2", "3,4"),
        ({"HIP": "2,3,4,5"}, "0,1", "2,3"),
        ({"HIP": "1,0,2"}, "0,1", "0,1"),
        ({"HIP": "3,2,1", "ROCR": "4,5,6,7"}, "0", "3"),
        ({"HIP": '"4,5,6"'}, "0, 2,", "4,6"),
        ({"HIP": "4,4,5"}, "1,1", "5"),
        ({"HIP": "GPU-a0,GPU-a1"}, "1", "GPU-a1"),
    ],
)
def test_narrows_the_allocation(python, variables, gpu_ids, becomes):
    assert python.call(changes, variables, gpu_ids) == [{HIP: becomes}] * 3
    assert python.output.count(f"WARNING:hf_rocm_patches:hf_rocm_patches: launch-gpu-ids: set {HIP}={becomes} ") == 1
    assert python.output.count("WARNING:hf_rocm_patches") == 1


@pytest.mark.parametrize(
    ("variables", "gpu_ids", "why"),
    [
        ({"HIP": "6,7"}, "3,4", "reaches outside"),
        ({"HIP": "6,7"}, "0,7", "reaches outside"),
        ({"HIP": ""}, "0", "reaches outside"),
        ({"HIP": "6,-1,7"}, "7", "reaches outside"),
        ({"ROCR": "4"}, "0,1", "names more GPUs"),
        ({"HIP": "6,7"}, "-1", "not a list"),
        ({"HIP": "6,7"}, "", "not a list"),
        ({"ROCR": "6,7"}, "[all]", "not a list"),
    ],
)
def test_warns_and_changes_nothing(python, variables, gpu_ids, why):
    assert python.call(changes, variables, gpu_ids) == [{}] * 3
    assert python.output.count("WARNING:hf_rocm_patches") == 1
    assert why in python.output


@pytest.mark.parametrize(
    ("variables", "words"),
    [({"HIP": "2,3,4,5"}, "gets its GPUs 2,3, and not 4,5"), ({"ROCR": "2,3,4,5"}, "gets its GPUs 4,5, and not 2,3")],
)
def test_warns_on_any_node_where_the_ids_can_be_read_both_ways(python, variables, words):
    assert python.call(changes, variables | {"SLURM_PROCID": "1"}, "2,3") == [{HIP: "2,3"}] * 3
    assert words in python.output


@pytest.mark.parametrize("ranks", [3, 8])
def test_ranks_that_have_a_gpu_each_on_stock_are_not_made_to_share(python, ranks):
    assert python.call(changes, {"HIP": EIGHT}, "4,5", ranks=ranks)[0] == {}
    assert f"too few GPUs for {ranks} ranks" in python.output


@pytest.mark.parametrize(
    ("variable", "file"), [(CUDA, "train.py"), ("ROCR_VISIBLE_DEVICES", "train.py"), (CUDA, "settings.py")]
)
def test_a_script_that_chooses_its_own_gpus_under_rocr_is_not_overridden(python, variable, file):
    def check():
        Path("train.py").write_text("import settings")
        Path(file).write_text(f"import os\nos.environ['{variable}'] = '0'\n")
        return changes({"ROCR": EIGHT}, "0,1")

    assert python.call(check) == [{}] * 3
    assert f"{HIP}=0,1 would mend that" in python.output


def test_a_script_that_only_prints_its_mask_gets_the_right_count(python):
    def check():
        Path("train.py").write_text(f"import os\nprint(os.environ.get('{CUDA}'), os.getenv('{CUDA}'))\n")
        return changes({"ROCR": EIGHT}, "0,1")

    assert python.call(check) == [{HIP: "0,1"}] * 3


def test_warns_of_the_machines_numbers_under_rocr(python):
    assert python.call(changes, {"ROCR": "4,5,6,7"}, "4,5") == [{HIP: "4,5"}] * 3
    assert "will miss GPUs" in python.output


@pytest.mark.parametrize(
    ("variables", "gpu_ids"),
    [
        *(({}, "4,5"), ({"CUDA": "0"}, "4,5"), ({"HIP": "6,7"}, "all"), ({"ROCR": "6,7"}, None)),
        *(({"HIP": "6,7"}, "0,1"), ({"HIP": "1,0"}, "0,1"), ({"ROCR": "6,7"}, "0,1"), ({"ROCR": "6,7"}, "1,0")),
    ],
)
def test_is_silent_where_stock_is_right(python, variables, gpu_ids):
    assert python.call(changes, variables, gpu_ids) == [{}] * 3
    assert "WARNING:hf_rocm_patches" not in python.output


def test_of_multi_node_launches_only_deepspeed_is_left_alone(python):
    assert python.call(changes, {"HIP": EIGHT}, "4,5", machines=2, ranks=4) == [{HIP: "4,5"}, {HIP: "4,5"}, {}]


def test_each_rank_of_a_real_launch_sees_the_chosen_gpus(tmp_path, rocm_torch):
    write_machine(tmp_path / "sysroot", ["gfx90a"] * 8)
    (tmp_path / "train.py").write_text(
        "import os, pathlib\n"
        "from hf_rocm_patches.hardware import visible_gpus\n"
        "pathlib.Path(os.environ['RANK']).write_text(str([gpu.render_minor - 128 for gpu in visible_gpus()]))\n"
    )
    options = "--multi_gpu --num_processes 2 --gpu_ids 2,3 --main_process_ip 127.0.0.1"
    options += f" --main_process_port {free_port()} train.py"
    command = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", *options.split()]
    variables = {HIP: "4,5,6,7", "HF_ROCM_PATCHES_SYSROOT": tmp_path / "sysroot", "HF_HOME": tmp_path}
    run_command(command, path=[rocm_torch], cwd=tmp_path, **variables)
    assert [json.loads((tmp_path / rank).read_text()) for rank in "01"] == [[6, 7], [6, 7]]
