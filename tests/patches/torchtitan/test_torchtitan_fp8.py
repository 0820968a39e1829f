import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.torchtitan.torchtitan_fp8.reproducer import answer_to
from tests.support.gpu_identities import IDENTITIES, TORCH, UPSTREAM_DECIDES, WITH_FP8, become, listen
from tests.support.interpreters import interpreter

pytestmark = pytest.mark.slow  # torchtitan needs triton.

ID = "torchtitan-fp8"
WITH_MXFP8 = {"gfx950", "gfx1250"}


def on_release(release):
    return interpreter(f"torchtitan=={release}", preload=(*TORCH, "datasets", "triton"))


@pytest.fixture(scope="module", params=["0.1.0", "0.2.2", "0.3.0"])
def release(request):
    return request.param


def test_what_upstream_accepts_is_still_built_and_is_warned_of_where_the_gpu_lacks_the_format(release):
    def ask():
        become("gfx950")

        def answers():
            return {(gpu, kind): become(gpu) or answer_to(kind) for gpu in IDENTITIES for kind in ("float8", "mx")}

        patched = answers()
        hf_rocm_patches.revert()
        return patched, answers()

    patched, stock = on_release(release).call(ask)
    able = {"float8": WITH_FP8 | UPSTREAM_DECIDES, "mx": WITH_MXFP8 | UPSTREAM_DECIDES}
    lacking = [(gpu, kind) for (gpu, kind), answer in stock.items() if answer == "accepted" and gpu not in able[kind]]
    assert lacking and patched == stock | dict.fromkeys(lacking, "warned of")


def test_emulation_is_accepted_in_silence_and_exempts_nothing_else(release):
    def emulate():
        become("gfx1100")
        return [answer_to("float8", emulate=True, compiled=it) for it in (False, True)], answer_to("float8")

    assert on_release(release).call(emulate) == (["accepted"] * 2, "warned of")


def test_an_emulated_mx_recipe_is_accepted_in_silence_on_a_radeon():
    def emulate():
        become("gfx1201")
        return answer_to("mx", recipe_name="mxfp8_emulated"), answer_to("mx")

    assert on_release("0.2.2").call(emulate) == ("accepted", "warned of")


def test_grouped_matmuls_in_fp8_are_warned_of_too():
    def build():
        become("gfx1100")
        from torchtitan.components.quantization import Float8GroupedExpertsConverter

        said = listen(ID)
        Float8GroupedExpertsConverter.Config().build()
        return said()

    assert on_release("0.3.0").call(build) == ["WARNING"]
