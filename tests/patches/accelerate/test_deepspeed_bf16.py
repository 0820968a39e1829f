"""deepspeed-bf16, deepspeed-bf16-config and deepspeed-bf16-engine, which share their jobs."""

import os

import pytest

import hf_rocm_patches
from tests.support import deepspeed_jobs as jobs
from tests.support.interpreters import ACCELERATE_RELEASES, interpreter
from tools.recipes import recipe_of

BACKPORT, CONFIG, ENGINE = "deepspeed-bf16", "deepspeed-bf16-config", "deepspeed-bf16-engine"
UNFIXED, NEWEST = ACCELERATE_RELEASES[1:]
OTHER_RELEASES = [pytest.param(f"accelerate=={number}", marks=pytest.mark.slow) for number in ("1.6.0", "1.14.0")]
ROUTES_UPSTREAM_COVERS = [jobs.mixed_precision, jobs.fp8, jobs.trainer_bf16]
ROUTES_UPSTREAM_MISSES = [jobs.config_dict, jobs.launcher_file, jobs.edited_later, jobs.trainer_bf16_full_eval]


def python_for(release, preload="preload_on_rocm"):
    preload = (f"tests.support.deepspeed_jobs:{preload}",)
    return interpreter(release, f"deepspeed=={recipe_of('deepspeed').default}", preload=preload, DS_ACCELERATOR="cpu")


@pytest.fixture(scope="module", params=[*ACCELERATE_RELEASES, *OTHER_RELEASES])
def python(request):
    return python_for(request.param)


def reduced_without(patch_ids, route):
    hf_rocm_patches.revert(*patch_ids)
    return jobs.reduced_in(route)


def states():
    return [next(row.state for row in hf_rocm_patches.status() if row.id == name) for name in (BACKPORT, CONFIG)]


@pytest.mark.parametrize("route", ROUTES_UPSTREAM_COVERS + ROUTES_UPSTREAM_MISSES)
def test_every_route_reduces_in_fp32(python, route):
    assert python.call(jobs.reduced_in, route) == "float32"


@pytest.mark.parametrize("route", ROUTES_UPSTREAM_MISSES)
def test_the_newest_release_misses_these_routes(route):
    assert python_for(NEWEST).call(reduced_without, [CONFIG], route) == "bfloat16"


@pytest.mark.parametrize("route", ROUTES_UPSTREAM_COVERS)
def test_the_backport_alone_does_what_upstream_does(route):
    assert python_for(UNFIXED).call(reduced_without, [BACKPORT, CONFIG], route) == "bfloat16"
    assert python_for(UNFIXED).call(reduced_without, [CONFIG], route) == "float32"


@pytest.mark.parametrize("stage", [0, 1, 3])
def test_the_other_zero_stages(stage):
    assert python_for(NEWEST).call(jobs.reduced_in, jobs.config_dict, stage) == "float32"


@pytest.mark.parametrize("value", ["bf16", None])
def test_a_value_that_the_user_wrote_stays(value):
    assert python_for(UNFIXED).call(jobs.reduced_in, jobs.mixed_precision, communication_data_type=value) == "bfloat16"


@pytest.mark.parametrize(("route", "stage"), [(jobs.direct, 2), (jobs.direct, 3), (jobs.direct_from_a_file, 2)])
def test_an_engine_that_is_started_without_accelerate_reduces_in_fp32_and_warns_once(route, stage):
    python = python_for(NEWEST)
    assert python.call(jobs.reduced_in, route, stage) == "float32"
    assert python.output.count(f"hf_rocm_patches: {ENGINE}: DeepSpeed reduces gradients in fp32") == 1


@pytest.mark.parametrize("how", [ENGINE, CONFIG, "the variable", "bf16", None])
def test_such_an_engine_keeps_bf16_where_the_user_says_so(how):
    def check():
        if how == "the variable":
            os.environ["HF_ROCM_PATCHES_DISABLE"] = CONFIG
        elif how in (ENGINE, CONFIG):
            hf_rocm_patches.revert(how)
        return jobs.reduced_in(jobs.direct, **{"communication_data_type": how} if how in ("bf16", None) else {})

    python = python_for(NEWEST)
    assert python.call(check) == "bfloat16"
    assert "hf_rocm_patches:" not in python.output


def test_deepspeeds_other_precisions_and_its_key_for_sequence_parallelism_are_left_alone():
    def check():
        from deepspeed import DeepSpeedConfig

        def read(**sections):
            return DeepSpeedConfig({"train_batch_size": 1, **sections})

        unset = read(bf16={"enabled": True}, seq_parallel_communication_data_type=None)
        others = [read().communication_data_type, read(fp16={"enabled": True}).communication_data_type]
        return [*others, unset.seq_parallel_communication_data_type]

    assert python_for(NEWEST).call(check) == [None] * 3


def test_loading_a_model_for_zero_3_does_not_warn_where_accelerate_then_chooses_fp32():
    python = python_for(NEWEST)
    assert python.call(jobs.reduced_in, jobs.trainer_after_zero_init, 3) == "float32"
    assert "hf_rocm_patches:" not in python.output


@pytest.mark.slow
def test_lightnings_strategy():
    preload = ("tests.support.deepspeed_jobs:preload_on_rocm", "lightning")
    python = interpreter("lightning==2.6.6", "deepspeed==0.16.9", preload=preload, DS_ACCELERATOR="cpu")
    assert python.call(reduced_without, [ENGINE], jobs.lightning) == "bfloat16"
    assert python.call(jobs.reduced_in, jobs.lightning) == "float32"


def test_fp16_is_left_alone():
    def check():
        from accelerate import DeepSpeedPlugin

        plugin = DeepSpeedPlugin(hf_ds_config={"zero_optimization": {"stage": 2}, "bf16": {"enabled": "auto"}})
        plugin.set_mixed_precision("fp16")
        plugin.deepspeed_config_process()
        assert "communication_data_type" not in plugin.deepspeed_config

    python_for(UNFIXED).call(check)


def test_bf16_is_recognised_as_deepspeed_reads_it():
    def check():
        from accelerate import DeepSpeedPlugin
        from deepspeed.runtime.precision_config import get_bfloat16_config

        flags = [True, False, "true", "False", 1, 0, "yes", "off"]
        sections = [{name: {"enabled": flag}} for name in ("bf16", "bfloat16") for flag in flags]
        for section in [*sections, {}, {"bf16": {}}, {"bf16": {"enabled": False}, "bfloat16": {"enabled": True}}]:
            plugin = DeepSpeedPlugin(hf_ds_config={"zero_optimization": {"stage": 2}, **section})
            plugin.deepspeed_config_process()
            assert ("communication_data_type" in plugin.deepspeed_config) == get_bfloat16_config(section).enabled

    python_for(NEWEST).call(check)


@pytest.mark.parametrize(("precision", "patch_id"), [("bf16", BACKPORT), ("no", CONFIG)])
def test_it_warns_once_with_no_logging_set_up_and_leaves_the_users_dict(precision, patch_id):
    def messages():
        from accelerate import DeepSpeedPlugin

        config = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": True}}
        for _ in range(2):
            plugin = DeepSpeedPlugin(hf_ds_config=config)
            plugin.set_mixed_precision(precision)
            plugin.deepspeed_config_process()
        assert "communication_data_type" not in config

    python = python_for(UNFIXED)
    python.call(messages)
    [line] = [line for line in python.output.splitlines() if "communication_data_type" in line]
    assert line.startswith(f"hf_rocm_patches: {patch_id}:") and "doubles gradient traffic" in line


def test_off_rocm_nothing_changes():
    python = python_for(UNFIXED, "preload")
    assert python.call(states) == ["not-needed", "not-needed"]
    assert python.call(jobs.reduced_in, jobs.mixed_precision) == "bfloat16"


@pytest.mark.parametrize(
    ("release", "before_import", "wrapped"), [("1.13.0", "ready", True), ("1.14.0", "retired", False)]
)
def test_the_backport_retires_in_1_14(rocm_torch, release, before_import, wrapped):
    def observe():
        state = states()[0]
        from accelerate import DeepSpeedPlugin

        return state, hasattr(DeepSpeedPlugin.set_mixed_precision, "__wrapped__")

    python = interpreter(f"accelerate=={release}", preload=(), path=[rocm_torch])
    assert python.call(observe) == (before_import, wrapped)
