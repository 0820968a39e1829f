import os

import pytest

from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.patches.transformers.tf32_instinct.reproducer import tf32_is_on
from hf_rocm_patches.testing.simulation import fake_rocm_build
from tests.support.gpu_identities import (
    IDENTITIES_WITH_SIBLINGS_SLOW,
    NVIDIA,
    TORCH,
    become,
    listen,
    transformers_on_rocm,
)
from tests.support.interpreters import interpreter

ID = "tf32-instinct"
VARIABLE = "HIPBLASLT_ALLOW_TF32"
WITH_TF32 = {"gfx942", "gfx950"}


def state_after(**arguments):
    from transformers import TrainingArguments

    try:
        TrainingArguments("output", use_cpu=True, report_to=[], **arguments)
    except ValueError as error:
        assert "--tf32 requires Ampere" in str(error)
        return "refused"
    return "on" if tf32_is_on() else "off"


@pytest.mark.parametrize("identity", IDENTITIES_WITH_SIBLINGS_SLOW)
def test_tf32_is_accepted_exactly_where_the_gpu_has_it(identity):
    def ask():
        become(identity)
        said = listen(ID)
        return state_after(tf32=True), said()

    expected = dict.fromkeys(WITH_TF32, ("on", ["INFO"])) | {NVIDIA: ("on", [])}
    assert interpreter(preload=TORCH).call(ask) == expected.get(identity, ("refused", []))


def test_the_gpu_is_asked_at_each_call():
    def ask_each():
        return {name for name in ARCHITECTURES if become(name) or state_after(tf32=True) != "refused"}

    assert transformers_on_rocm().call(ask_each) == WITH_TF32


@pytest.mark.parametrize("tf32", [None, False])
def test_torch_compile_does_not_turn_it_on_unasked(tf32):
    def ask():
        become("gfx942")
        fake_rocm_build(version="2.8.0+rocm7.0")
        return state_after(tf32=tf32, torch_compile=True, bf16=True), os.environ.get(VARIABLE)

    assert transformers_on_rocm().call(ask) == ("off", None)


def test_the_rest_of_transformers_keeps_its_answer():
    def ask():
        become("gfx942")
        from transformers import training_args, utils

        return state_after(tf32=True), utils.is_torch_tf32_available(), training_args.is_torch_tf32_available()

    assert transformers_on_rocm().call(ask) == ("on", False, False)


def test_tf32_false_undoes_an_earlier_tf32_true():
    def ask():
        become("gfx950")
        return state_after(tf32=True), state_after(tf32=False)

    assert transformers_on_rocm().call(ask) == ("on", "off")


def test_tf32_false_alone_leaves_the_programs_own_setting_as_it_does_unpatched():
    def ask():
        become("gfx950")
        import torch

        torch.backends.fp32_precision = "tf32"
        return state_after(tf32=False)

    assert transformers_on_rocm().call(ask) == "on"


@pytest.mark.parametrize(
    ("identity", "torch_version", "before", "after"),
    [
        ("gfx942", "2.9.1+rocm6.4", None, "1"),
        ("gfx942", "2.9.1+rocm6.4", "0", "0"),
        ("gfx942", "2.10.0a0+git449b176", None, None),
        ("gfx90a", "2.9.1+rocm6.4", None, None),
    ],
)
def test_only_older_torch_gets_its_variable_and_the_users_value_wins(identity, torch_version, before, after):
    def ask():
        become(identity)
        fake_rocm_build(version=torch_version)
        if before:
            os.environ[VARIABLE] = before
        state_after(tf32=True)
        return os.environ.get(VARIABLE)

    assert transformers_on_rocm().call(ask) == after


@pytest.mark.parametrize("users", [None, "1"])
def test_tf32_false_takes_back_only_our_value(users):
    def on_and_off():
        become("gfx942")
        fake_rocm_build(version="2.9.1+rocm6.4")
        os.environ.update({VARIABLE: users} if users else {})
        return [state_after(tf32=tf32) and os.environ.get(VARIABLE) for tf32 in (True, False)]

    assert transformers_on_rocm().call(on_and_off) == ["1", users]
