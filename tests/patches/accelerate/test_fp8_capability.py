import os

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate.fp8_capability.reproducer import offer_the_faked_gpu, three_linears
from hf_rocm_patches.testing import fake_rocm_build
from tests.support.gpu_identities import IDENTITIES, TORCH, UPSTREAM_DECIDES, WITH_FP8, become, listen
from tests.support.interpreters import interpreter

ID = "fp8-capability"


def on_release(release):
    return interpreter(f"accelerate=={release}", "torchao==0.18.0", preload=TORCH)


@pytest.fixture(
    scope="module",
    params=["1.16.0", "1.9.0", *(pytest.param(release, marks=pytest.mark.slow) for release in ("1.6.0", "1.13.0"))],
)
def release(request):
    return request.param


def accelerator_for(*args, recipe=None, **kwargs):
    """It places nothing on its device. `recipe` holds the settings of a torchao recipe."""
    from accelerate import Accelerator
    from accelerate.utils import AORecipeKwargs
    from torchao.float8 import Float8LinearConfig

    if recipe is not None:
        kwargs["kwargs_handlers"] = iter([AORecipeKwargs(config=Float8LinearConfig(**recipe))])
    offer_the_faked_gpu()
    return Accelerator(False, *args, **kwargs)


def outcome(accelerator):
    """The precision, and whether `prepare` converts to FP8."""
    from accelerate.utils import has_ao_layers

    return accelerator.mixed_precision, has_ao_layers(accelerator.prepare(three_linears()))


@pytest.mark.parametrize("identity", IDENTITIES)
def test_fp8_is_used_exactly_where_the_gpu_has_it(identity):
    def ask():
        become(identity)
        said = listen(ID)
        from accelerate.utils import check_cuda_fp8_capability

        return outcome(accelerator_for(mixed_precision="fp8")), check_cuda_fp8_capability(), said()

    has_fp8 = identity in WITH_FP8 | UPSTREAM_DECIDES
    expected = (("fp8", True), True, []) if has_fp8 else (("fp16", False), False, ["WARNING"])
    assert on_release("1.16.0").call(ask) == expected


@pytest.mark.parametrize("recipe", [None, {}], ids=["no recipe", "recipe"])
def test_fp8_from_the_launcher_falls_back_without_raising(release, recipe):
    def launch():
        become("gfx90a")
        os.environ["ACCELERATE_MIXED_PRECISION"] = "fp8"
        if recipe is None:
            os.environ["ACCELERATE_FP8_BACKEND"] = "AO"
        return [outcome(accelerator_for(recipe=recipe)) for _ in range(2)]

    precision = "fp8" if release == "1.6.0" and recipe is None else "fp16"
    assert on_release(release).call(launch) == [(precision, False)] * 2


def test_a_second_accelerator_may_ask_for_fp8_again_but_not_for_another_precision(release):
    def ask_three_times():
        become("gfx1100")
        outcomes = [outcome(accelerator_for(False, None if again else "fp8", recipe={})) for again in (False, True)]
        outcomes.append(outcome(accelerator_for(mixed_precision="fp8")))
        with pytest.raises(ValueError, match="already been initialized"):
            accelerator_for(mixed_precision="bf16")
        return outcomes

    assert on_release(release).call(ask_three_times) == [("fp16", False)] * 3


@pytest.mark.parametrize("asked_by", ["argument", "launcher"])
def test_an_emulating_recipe_trains_as_it_does_unpatched(release, asked_by):
    def train(patched):
        become("gfx90a")
        said = listen(ID)
        import torch

        if not patched:
            hf_rocm_patches.revert()
        by_launcher = asked_by == "launcher" and release != "1.6.0"  # Which refuses a recipe then.
        os.environ["ACCELERATE_MIXED_PRECISION"] = "fp8" if by_launcher else "no"
        accelerator = accelerator_for(mixed_precision=None if by_launcher else "fp8", recipe={"emulate": True})
        model = accelerator.prepare(three_linears())
        with torch.autocast("cpu"):  # accelerate's is for the faked GPU.
            loss = model(torch.randn(16, 16)).square().mean()
        accelerator.backward(loss)
        return accelerator.mixed_precision, type(model[1]).__name__, model[0].weight.grad.tolist(), said()

    patched, stock = (on_release(release).call(train, patched) for patched in (True, False))
    assert patched == stock
    assert patched[:2] == ("fp8", "Float8Linear")


@pytest.mark.parametrize("asked_by", ["argument", "launcher"])
def test_a_job_for_the_cpu_keeps_fp8(release, asked_by):
    def ask():
        become("gfx90a")
        said = listen(ID)
        os.environ["ACCELERATE_USE_CPU"] = str(asked_by == "launcher")
        return outcome(accelerator_for(mixed_precision="fp8", cpu=asked_by == "argument", recipe={})), said()

    assert on_release(release).call(ask) == (("fp8", True), [])


@pytest.mark.parametrize("after_a_fallback", [False, True])
def test_a_job_that_chose_fp16_itself_keeps_accelerates_errors(release, after_a_fallback):
    def change_precision():
        become("gfx90a")
        from accelerate.state import AcceleratorState

        if after_a_fallback:
            accelerator_for(mixed_precision="fp8", recipe={})
            AcceleratorState._reset_state(reset_partial_state=True)
        accelerator_for(mixed_precision="fp16")
        with pytest.raises(ValueError, match="already been initialized"):
            accelerator_for(mixed_precision="fp8")
        with pytest.raises(ValueError, match="requires setting `mixed_precision='fp8'`"):
            accelerator_for(recipe={})

    on_release(release).call(change_precision)


def test_rdna4_falls_back_with_a_torch_built_for_rocm_6_4():
    def ask():
        become("gfx1201")
        fake_rocm_build(hip="6.4.43484", rocm=None)
        return outcome(accelerator_for(mixed_precision="fp8"))

    assert on_release("1.16.0").call(ask) == ("fp16", False)


def test_the_exemption_for_emulation_ends_with_the_call():
    def ask_afterwards():
        become("gfx90a")
        accelerator_for(mixed_precision="fp8", recipe={"emulate": True})
        return outcome(accelerator_for(mixed_precision="fp8")), hf_rocm_patches.apply(ID)[0].state

    assert on_release("1.16.0").call(ask_afterwards) == (("fp8", False), "active")


def test_other_precisions_never_ask_the_gpu_and_still_refuse_a_recipe():
    def use_bf16():
        become("gfx90a")
        import accelerate  # noqa: F401
        import torch
        import torchao.float8  # noqa: F401

        torch.cuda.get_device_properties = lambda *_: pytest.fail("the GPU was asked")
        found = outcome(accelerator_for(mixed_precision="bf16"))
        with pytest.raises(ValueError, match="requires setting `mixed_precision='fp8'`"):
            accelerator_for(recipe={})
        return found

    assert on_release("1.16.0").call(use_bf16) == ("bf16", False)


@pytest.mark.slow
@pytest.mark.parametrize("old_release", ["1.6.0", "1.7.0"])
def test_releases_that_convert_nothing_without_a_recipe_keep_training_in_bf16(old_release):
    def ask(patched):
        become("gfx90a")
        if not patched:
            hf_rocm_patches.revert()
        return outcome(accelerator_for(mixed_precision="fp8"))

    assert [on_release(old_release).call(ask, patched) for patched in (True, False)] == [("fp8", False)] * 2
