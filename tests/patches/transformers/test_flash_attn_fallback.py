import os

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.transformers.flash_attn_fallback.reproducer import hub_without_a_build
from hf_rocm_patches.testing import tiny_llama
from tests.support.gpu_identities import NVIDIA, become
from tests.support.interpreters import interpreter

FLASH = "flash_attention_2"


def on_rocm(release="5.19.0"):
    rocm = "hf_rocm_patches.testing.simulation:fake_rocm_build"
    return interpreter(f"transformers=={release}", preload=(rocm, "transformers.models.llama.modeling_llama"))


@pytest.mark.parametrize("release", ["5.19.0", pytest.param("4.57.6", marks=pytest.mark.slow)])
def test_the_error_says_what_to_do_and_sdpa_then_works(release):
    def load():
        from transformers import AutoModelForCausalLM

        tiny_llama().save_pretrained(".")
        with pytest.raises(ImportError, match=r'attn_implementation="sdpa".*ROCm\'s flash-attn'), hub_without_a_build():
            AutoModelForCausalLM.from_pretrained(".", attn_implementation=FLASH)
        return AutoModelForCausalLM.from_pretrained(".", attn_implementation="sdpa").config._attn_implementation

    assert on_rocm(release).call(load) == "sdpa"


@pytest.mark.parametrize("asked", [FLASH, f"paged|{FLASH}"])
def test_switching_a_loaded_model_raises_and_leaves_it_as_it_was(asked):
    def switch():
        model = tiny_llama(attn_implementation="eager")
        with pytest.raises(ImportError, match="sdpa"), hub_without_a_build():
            model.set_attn_implementation(asked)
        return model.config._attn_implementation

    assert on_rocm().call(switch) == "eager"


def test_a_kernel_that_does_load_is_used():
    def build():
        from transformers import modeling_utils

        modeling_utils.lazy_import_flash_attention = lambda *_, **__: None
        return tiny_llama(attn_implementation=FLASH).config._attn_implementation

    assert on_rocm().call(build) == "kernels-community/flash-attn2"


def replace_fallback(_):
    from transformers.modeling_flash_attention_utils import FLASH_ATTN_KERNEL_FALLBACK

    FLASH_ATTN_KERNEL_FALLBACK[FLASH] = "kernels-community/aiter-flash-attn"


def with_flash_attn(_):
    from transformers.modeling_utils import FLASH_ATTENTION_COMPATIBILITY_MATRIX

    FLASH_ATTENTION_COMPATIBILITY_MATRIX[2]["general_availability_check"] = lambda: True


def without_kernels(_):
    from transformers import modeling_utils

    modeling_utils.is_kernels_available = lambda: False


UNCONCERNED = {
    "the default": (None, id),
    "a kernel that the user names": ("kernels-community/flash-attn2", id),
    "a fallback that the user set": (FLASH, replace_fallback),
    "the user's own build": (FLASH, lambda _: os.environ.update(LOCAL_KERNELS="kernels-community/flash-attn2=/mine")),
    "flash-attn is there": (FLASH, with_flash_attn),
    "kernels is not": (FLASH, without_kernels),
    "a CUDA build": (FLASH, lambda _: become(NVIDIA)),
    "a model without flash attention": (FLASH, lambda model: setattr(model, "_supports_flash_attn", False)),
    "a model with its own": (
        FLASH,
        lambda model: setattr(model, "_compatible_flash_implementations", ["flash_attention_3"]),
    ),
    "no string": ([FLASH], id),
}


@pytest.mark.parametrize("case", UNCONCERNED)
def test_anything_else_goes_as_on_stock(case):
    asked, set_up = UNCONCERNED[case]

    def outcome(patched):
        set_up(model := tiny_llama())
        if not patched:
            hf_rocm_patches.revert()
        try:
            with hub_without_a_build():
                return model._check_and_adjust_attn_implementation(attn_implementation=asked)
        except (AttributeError, ImportError, OSError, ValueError) as error:
            return repr(error)

    assert on_rocm().call(outcome, True) == on_rocm().call(outcome, False)
