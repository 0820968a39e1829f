import pytest

from tests.support.triton_jobs import start


def compiled(gpu, precision):
    import torch

    kernels, said = start(gpu, "triton-tf32")
    codes = [
        kernels.product[(1,)](*torch.zeros(3, 256), 16, SIDE=16, STEP=16, PRECISION=asked).asm["amdgcn"]
        for asked in (precision, "ieee")
    ]
    return codes[0] == codes[1], said()


@pytest.mark.parametrize(
    ("gpu", "precision", "expected"),
    [
        ("gfx90a", "tf32", (True, ["WARNING"])),
        ("gfx1100", "TF32", (True, ["WARNING"])),
        ("gfx942", "tf32x3", (True, ["WARNING"])),
        ("gfx942", "tf32", (False, [])),
        ("gfx90a", "bf16x3", (False, [])),
    ],
)
def test_a_refused_tf32_gives_the_code_of_ieee(python, gpu, precision, expected):
    assert python.call(compiled, gpu, precision) == expected


def test_a_misspelt_precision_keeps_tritons_error(python):
    def check():
        with pytest.raises(Exception, match="Got tf33"):
            compiled("gfx90a", "tf33")

    python.call(check)
