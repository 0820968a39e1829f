"""igpu-device-map, igpu-inputs, igpu-trainer and igpu-launch."""

import logging
import logging.handlers
import os
import pickle
from pathlib import Path
from unittest import mock

import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import visible_gpus
from hf_rocm_patches.patches.accelerate.igpu_launch.reproducer import planned_launch
from hf_rocm_patches.patches.builtin import PATCHES
from hf_rocm_patches.patches.transformers.igpu_inputs.reproducer import loaded, numbered_gpus
from hf_rocm_patches.patches.transformers.igpu_trainer.reproducer import gpus_used_by, model_on
from hf_rocm_patches.testing import tiny_llama
from hf_rocm_patches.testing.desktop import fake_desktop
from tests.support.gpu_identities import TORCH
from tests.support.interpreters import interpreter
from tests.support.machines import spelled_out, sysroot

__all__ = ["sysroot"]

IGPU, RADEON = "gfx1036", "gfx1100"
FIRST, LAST = [IGPU, RADEON], [RADEON, IGPU]
FIRST_OF_THREE, MIDDLE, LAST_OF_THREE = [IGPU, RADEON, RADEON], [RADEON, IGPU, RADEON], [RADEON, RADEON, IGPU]


def on(gpus, function, *args, variables=(), stock=False, **options):
    """What `function` returns on such a machine, and our warnings."""

    def call():
        from accelerate.commands import launch
        from accelerate.commands.config import config_args

        launch.default_config_file = config_args.default_config_file = "default_config.yaml"
        fake_desktop(gpus, **options)
        os.environ.update(spelled_out(dict(variables)))
        if stock:
            hf_rocm_patches.revert()
        logging.getLogger("hf_rocm_patches").addHandler(handler := logging.handlers.BufferingHandler(100))
        return function(*args), [record.getMessage() for record in handler.buffer]

    rocm = "hf_rocm_patches.testing.simulation:fake_rocm_build"
    modules = ("accelerate.commands.launch", "transformers.trainer", "transformers.models.llama.modeling_llama")
    return interpreter(preload=(*TORCH, rocm, *modules)).call(call)


def budgeted(max_memory=None):
    from accelerate.utils import get_max_memory

    return list(get_max_memory(max_memory=max_memory))


def arguments(**settings):
    from transformers import TrainingArguments

    return TrainingArguments("output", per_device_train_batch_size=4, report_to=[], **settings)


def trainer_for_model_on(device, arguments):
    from transformers import Trainer

    return Trainer(model_on(device), arguments)


def training(device=None):
    import torch

    trainer = trainer_for_model_on(device, arguments())
    assert torch.cuda.current_device() == trainer.args.device.index == (trainer.accelerator.device.index or 0)
    return gpus_used_by(trainer), trainer.args.train_batch_size


def launched(words=""):
    """The GPU of each rank, as the launcher numbers them, and how many GPUs a rank sees."""
    before = dict(os.environ)
    ranks, environment = planned_launch(*words.split())
    assert dict(os.environ) == before
    seen = [gpu.node - 1 for gpu in visible_gpus(environment)]
    return seen[:ranks], len(seen)


def all_three():
    import torch

    found = budgeted(), training(), planned_launch()[0]
    masks = {name for name in os.environ if name.endswith("VISIBLE_DEVICES")}
    return found, torch.cuda.device_count(), masks


@pytest.mark.parametrize("sysfs", [True, False], ids=["Linux", "Windows"])
@pytest.mark.parametrize(
    ("gpus", "discrete"),
    [
        (FIRST, [1]),
        (LAST, [0]),
        (MIDDLE, [0, 2]),
        (["gfx1103", "gfx1201", "gfx1030"], [1, 2]),
        (["gfx906", "gfx90c"], [0]),
    ],
    ids=str,
)
def test_the_three_defaults_keep_to_the_discrete_gpus_and_each_says_so_once(gpus, discrete, sysfs):
    def twice():
        found = all_three()
        assert all_three() == found
        return found

    (found, count, masks), said = on(gpus, twice, sysfs=sysfs)
    comes_last = discrete == list(range(len(discrete)))
    assert found == ([*discrete, "cpu"], (discrete, 4 * len(discrete)), len(discrete if comes_last else gpus))
    assert (count, masks) == (len(gpus), set())
    maps, trainer, launcher = said
    assert "automatic device maps leave out" in maps
    assert f"global batch is {len(discrete)} times the per-device batch, and not {len(gpus)}" in trainer
    fewer = f"ranks is {len(discrete)} and not {len(gpus)}, so the global batch"
    assert (fewer if comes_last else f"with HIP_VISIBLE_DEVICES={','.join(map(str, discrete))}.") in launcher


@pytest.mark.parametrize(
    ("gpus", "options"),
    [
        *((gpus, {}) for gpus in ([IGPU], [RADEON] * 2, ["gfx1151", RADEON], ["gfx942"] * 2, [IGPU, "gfx1310"])),
        (["gfx1151", RADEON], {"sysfs": False}),
        *((FIRST, {"variables": {name: "0,1"}}) for name in ("HIP", "CUDA", "ROCR")),
        (FIRST, {"variables": {"HIP": "0,1"}, "sysfs": False}),
    ],
    ids=str,
)
def test_other_machines_and_a_chosen_list_of_gpus_are_untouched(gpus, options):
    assert on(gpus, all_three, **options) == on(gpus, all_three, stock=True, **options)


def test_an_override_does_not_disguise_the_integrated_gpu():
    def check():
        import torch

        torch.cuda.get_device_properties(0).gcnArchName = RADEON
        return budgeted()

    assert on(FIRST, check, variables={"OVERRIDE": "11.0.0"})[0] == [1, "cpu"]


def test_gpus_that_a_test_has_mocked_are_untouched():
    def check():
        with mock.patch("torch.cuda.device_count", return_value=4):
            return arguments().n_gpu

    assert on(FIRST, check) == (4, [])


def test_what_needs_no_gpu_does_not_start_hip_even_without_sysfs():
    def check():
        import torch

        torch.cuda.get_device_properties = lambda *_: pytest.fail("this starts HIP")
        return budgeted({0: "1GB"}), arguments(use_cpu=True).n_gpu, planned_launch("--cpu")[0]

    assert on(FIRST, check, sysfs=False) == (([0], 0, 1), [])


def test_the_launcher_does_not_start_hip_where_there_is_sysfs():
    def check():
        import torch

        torch.cuda.get_device_properties = lambda *_: pytest.fail("this starts HIP")
        return launched()

    assert on(LAST, check)[0] == ([0], 2)


def test_max_memory_stands():
    assert on(FIRST, budgeted, {0: "1GB", 1: "1GB"}) == ([0, 1], [])


def test_a_script_may_edit_and_save_the_budgets():
    def check():
        from accelerate.utils import get_max_memory

        scaled, popped, deleted = (get_max_memory() for _ in range(3))
        for index in range(2):
            scaled[index] //= 2
        popped.pop(0), popped.pop("disk", None)
        del deleted[0]
        return list(popped), list(deleted), scaled[1], b"hf_rocm_patches" in pickle.dumps(scaled)

    assert on(FIRST, check)[0] == ([1, "cpu"], [1, "cpu"], 8 << 30, False)


@pytest.mark.parametrize(
    ("gpus", "route", "inputs"),
    [
        (FIRST, "auto", "cuda:0"),
        (FIRST, "sequential", "cuda:0"),
        (FIRST, "accelerate", "cuda:0"),
        (LAST, "auto", "cpu"),
        (LAST, "accelerate, balanced", "cpu"),
    ],
    ids=str,
)
def test_a_mapped_model_takes_the_inputs_that_it_takes_on_stock(gpus, route, inputs):
    def check():
        import torch
        from accelerate import dispatch_model, infer_auto_device_map
        from accelerate.utils import get_balanced_memory

        with numbered_gpus():
            if route.startswith("accelerate"):
                model = loaded(device_map={"": gpus.index(RADEON)})  # Pretended parameters cannot be moved.
                budgets = get_balanced_memory(model) if "balanced" in route else None
                model = dispatch_model(model, infer_auto_device_map(model, budgets))
            else:
                model = loaded(device_map=route)
            logits = model.lm_head(torch.ones(1, 16, device=inputs))
            return logits.shape[1], {parameter.device.index for parameter in model.parameters()}

    if not route.startswith("accelerate"):  # There stock would move them.
        assert on(gpus, check, stock=True)[0][0] == 32
    assert on(gpus, check)[0] == (32, {gpus.index(RADEON)})


def test_from_pretrained_stays_a_classmethod_that_others_can_wrap():
    def check():
        from transformers import PreTrainedModel

        inner = PreTrainedModel.from_pretrained.__func__
        PreTrainedModel.from_pretrained = classmethod(lambda cls, *args, **kwargs: inner(cls, *args, **kwargs))
        with numbered_gpus():
            return loaded(device_map="auto").hf_device_map

    assert on(FIRST, check)[0] == {"": 1}


def test_a_model_that_has_no_hooks_on_stock_gets_none():
    def check():
        with numbered_gpus():
            options = [{"device_map": "sequential"}, {"device_map": {"": 1}}, {}]
            options.append({"device_map": "auto", "max_memory": {0: "1GB"}})
            return [hasattr(loaded(**it), "_hf_hook") for it in options]

    assert on(LAST, check)[0] == [False] * 4


def devices_for_a_llama(strategy):
    from transformers.integrations.accelerate import _get_device_map

    return set(_get_device_map(tiny_llama(num_hidden_layers=12), strategy, None, None).values())


@pytest.mark.parametrize("gpus", [FIRST, FIRST_OF_THREE, MIDDLE, LAST_OF_THREE], ids=str)
def test_every_strategy_of_transformers_fills_the_radeons_and_then_ram(gpus):
    def check():
        return [devices_for_a_llama(it) for it in ("auto", "balanced", "balanced_low_0", "sequential")]

    expected = {index for index, name in enumerate(gpus) if name == RADEON} | {"cpu"}
    assert on(gpus, check, free_bytes=40_000)[0] == [expected] * 4


@pytest.mark.parametrize("gpus", [FIRST, LAST], ids=str)
def test_a_quantized_model_that_fits_only_with_the_integrated_gpu_gets_stocks_map(gpus):
    def check():
        from transformers import BitsAndBytesConfig
        from transformers.integrations.accelerate import _get_device_map
        from transformers.quantizers import AutoHfQuantizer

        quantizer = AutoHfQuantizer.from_config(BitsAndBytesConfig(load_in_4bit=True), pre_quantized=False)
        try:
            return dict(_get_device_map(tiny_llama(num_hidden_layers=12), "auto", None, quantizer))
        except ValueError as error:
            return str(error)

    found, said = on(gpus, check, free_bytes=120_000)
    assert found == on(gpus, check, free_bytes=120_000, stock=True)[0]
    assert set(found.values()) == {0, 1}
    assert "after all" in said[-1]
    assert on(gpus, check, free_bytes=30_000)[0] == on(gpus, check, free_bytes=30_000, stock=True)[0]


def test_accelerates_low_zero_without_a_gpu_zero():
    def check():
        from accelerate.utils import get_balanced_memory, infer_auto_device_map

        model = tiny_llama()
        return set(infer_auto_device_map(model, get_balanced_memory(model, low_zero=True)).values())

    assert on(FIRST_OF_THREE, check)[0] <= {1, 2}


@pytest.mark.parametrize("how", ["a model", "no arguments", "model_init", "an earlier tensor", "a later tensor"])
def test_a_script_that_has_put_tensors_on_the_integrated_gpu_trains_as_on_stock(how):
    def check():
        import torch
        from transformers import Trainer

        torch.cuda.memory_allocated = lambda _: 512 * (how == "an earlier tensor")
        given = None if how == "no arguments" else arguments()
        torch.cuda.memory_allocated = lambda _: 512 * how.endswith("tensor")
        if how == "model_init":
            trainer = Trainer(args=given, model_init=lambda: model_on("cuda:0"))
        else:
            trainer = trainer_for_model_on(None if how.endswith("tensor") else "cuda:0", given)
        devices = trainer.args.device, trainer.accelerator.device, torch.cuda.current_device()
        return gpus_used_by(trainer), trainer.args.train_batch_size, *map(str, devices)

    found, said = on(FIRST_OF_THREE, check)
    assert found == on(FIRST_OF_THREE, check, stock=True)[0]
    assert "HIP_VISIBLE_DEVICES=1,2" in said[-1]


def test_accelerate_takes_a_quantized_model_on_the_radeon():
    def check():
        trainer = trainer_for_model_on("cuda:1", arguments())
        vars(trainer.model).update(is_loaded_in_4bit=True, hf_device_map={"": 1})
        return trainer.accelerator.prepare_model(trainer.model) is trainer.model

    assert on(FIRST, check)[0]


def test_arguments_that_share_accelerates_state_agree():
    def check():
        first = arguments()
        second = arguments(accelerator_config={"use_configured_state": True})
        return [(str(it.device), it.n_gpu) for it in (first, second)]

    assert on(FIRST, check)[0] == [("cuda:1", 1)] * 2


def test_a_device_that_was_named_to_accelerate_stands():
    assert on(FIRST, lambda: str(arguments().device), variables={"ACCELERATE_TORCH_DEVICE": "cuda:0"}) == ("cuda:0", [])


def test_saved_arguments_load_without_us():
    assert b"hf_rocm_patches" not in on(FIRST, lambda: pickle.dumps(arguments()))[0]


@pytest.mark.parametrize(
    ("gpus", "words", "ranks"),
    [(LAST, "", [0]), (LAST_OF_THREE, "", [0, 1]), (LAST_OF_THREE, "--multi_gpu", [0, 1])],
    ids=str,
)
def test_no_rank_starts_on_an_integrated_gpu_that_comes_last(gpus, words, ranks):
    assert on(gpus, launched, words)[0] == (ranks, len(gpus))


@pytest.mark.parametrize(
    ("script", "is_a_rank"),
    [
        ("rank = int(os.environ['LOCAL_RANK'])", True),
        ("dist.init_process_group('nccl')", True),
        ("rank = int(os.getenv('LOCAL_RANK'))", True),
        ("torch.distributed.barrier()", True),
        ("sampler = DistributedSampler(data)", True),
        ("model.module.save_pretrained('out')", True),
        ("from project.helpers import set_up", True),
        ("import project.helpers", True),
        ("from project import plain", False),
        ("import torch\nif torch.distributed.is_initialized(): pass", False),
        ("rank = int(os.environ.get('LOCAL_RANK', 0))", False),
        ("not Python (", False),
    ],
)
@pytest.mark.parametrize("target", ["train.py", "-m train"])
def test_on_one_radeon_a_script_that_needs_a_rank_still_gets_one(script, is_a_rank, target):
    def check():
        from accelerate.commands import launch

        Path("train.py").write_text(script)
        Path("project").mkdir()
        Path("project/plain.py").write_text("from . import plain")
        Path("project/helpers.py").write_text("def set_up():\n    from .ranks import join")
        Path("project/ranks.py").write_text("def join():\n    dist.init_process_group()")
        options = launch.launch_command_parser().parse_args(["--main_process_port=0", *target.split()])
        with mock.patch("torch.distributed.run.run") as torchrun, mock.patch.object(launch, "simple_launcher"):
            launch.launch_command(options)
        return [call.args[0].nproc_per_node for call in torchrun.mock_calls]

    assert on(LAST, check)[0] == (["1"] if is_a_rank else [])


@pytest.mark.parametrize("words", ["", "--multi_gpu", "--num_processes 2"])
@pytest.mark.parametrize(("gpus", "discrete"), [(FIRST_OF_THREE, "1,2"), (MIDDLE, "0,2")], ids=str)
def test_the_launcher_never_renumbers_gpus_and_names_the_variable_instead(gpus, discrete, words):
    def check():
        ranks, environment = planned_launch(*words.split())
        return ranks, {name for name in environment if name.endswith("VISIBLE_DEVICES")}

    found, [warning] = on(gpus, check)
    assert found == on(gpus, check, stock=True)[0] == (2 if "2" in words else 3, set())
    assert f"start the job with HIP_VISIBLE_DEVICES={discrete}." in warning


@pytest.mark.parametrize(
    "words",
    [
        *("--gpu_ids 0,1", "--gpu_ids all", "--num_processes 2", "--num_processes 1", "--multi_gpu"),
        "--num_machines 2 --machine_rank 1 --main_process_ip 127.0.0.1",
        *("--config_file config.yaml", "with a default config"),
    ],
)
def test_what_the_launcher_was_told_stands(words):
    def check():
        config = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 2\n"
        Path("config.yaml" if words.startswith("--") else "default_config.yaml").write_text(config)
        return launched(words if words.startswith("--") else "")

    assert on(FIRST, check) == on(FIRST, check, stock=True)


@pytest.mark.parametrize(("gpus", "expected"), [(FIRST, True), ([IGPU], False), (["gfx1151", RADEON], False)], ids=str)
def test_only_such_a_desktop_misses_the_patches_on_an_untested_release(sysroot, gpus, expected):
    sysroot.make(*gpus)
    assert {PATCHES.patch(f"igpu-{name}").could_act() for name in ("device-map", "trainer", "launch")} == {expected}
