import pytest

import hf_rocm_patches
from hf_rocm_patches.hardware import ARCHITECTURES
from hf_rocm_patches.patches.diffusers.diffusers_nvfp4.reproducer import nunchaku_refusal, nvfp4_layer
from hf_rocm_patches.testing.low_precision import as_if_on_gpu
from hf_rocm_patches.testing.simulation import ensure_installed
from tests.support.gpu_identities import IDENTITIES, TORCH, UNKNOWN, become
from tests.support.interpreters import interpreter

LIKE_BLACKWELL = {name for name, gpu in ARCHITECTURES.items() if gpu.capability >= (10, 0)}


@pytest.fixture
def python():
    return interpreter("diffusers==0.43.0", preload=(*TORCH, "accelerate", "bitsandbytes", "peft"))


def test_no_known_amd_gpu_is_given_flashinfer_and_each_gets_diffusers_own_numbers(python):
    def run_on_each():
        import torch

        become("gfx1201")
        ensure_installed("flashinfer")
        layer, inputs = nvfp4_layer(), torch.randn(4, 32)

        def reaches_flashinfer(identity):
            become(identity)
            try:
                assert torch.equal(layer(as_if_on_gpu(inputs)), layer(inputs))
            except AttributeError as error:
                return "nvfp4_quantize" in str(error)
            return False

        patched = set(filter(reaches_flashinfer, IDENTITIES))
        hf_rocm_patches.revert()
        return patched, set(filter(reaches_flashinfer, IDENTITIES))

    assert python.call(run_on_each) == ({UNKNOWN}, {UNKNOWN, *LIKE_BLACKWELL})


def test_the_choice_does_not_break_a_compiled_graph(python):
    def compiled():
        import torch

        become("gfx1201")
        ensure_installed("flashinfer")
        from diffusers.quantizers.bfl import utils

        torch.cuda.get_rng_state, torch.cuda.set_rng_state = torch.get_rng_state, torch.set_rng_state  # For dynamo.
        add = torch.compile(lambda x: x + utils.is_flashinfer_available(), backend="eager", fullgraph=True)
        return add(torch.ones(())).item()

    assert python.call(compiled) == 1
    assert python.output.count("dequantized in every pass") == 1


def test_nunchaku_is_refused_on_radeons_and_other_errors_keep_their_words(python):
    def refusals():
        become("gfx1201")
        cases = [(gpu, precision) for gpu in IDENTITIES for precision in ("nvfp4", "int4")]
        patched = {case: become(case[0]) or nunchaku_refusal(case[1]) for case in cases}
        hf_rocm_patches.revert()
        return {case: error for case, error in patched.items() if become(case[0]) or error != nunchaku_refusal(case[1])}

    changed = python.call(refusals)
    assert set(changed) == {(gpu, precision) for gpu in LIKE_BLACKWELL for precision in ("nvfp4", "int4")}
    assert all(f"AMD's {gpu}" in error for (gpu, _), error in changed.items())
