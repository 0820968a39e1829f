import io
import logging
import os

import pytest

from hf_rocm_patches.testing import fake_rocm_build, fake_sysfs
from tests.support.interpreters import interpreter


def warnings_of(gpus, how="Accelerator()", nvidia=False, rocm=False, closed=None, **variables):
    import accelerate
    import torch
    import transformers

    def trainer(**options):
        transformers.Trainer(torch.nn.Linear(1, 1), transformers.TrainingArguments("out", report_to=[], **options))

    root = fake_sysfs(gpus.split())
    nvidia and (root / "dev/nvidiactl").touch()
    closed and (root / closed).unlink()
    rocm and fake_rocm_build()
    os.environ.update(variables)
    logging.getLogger("hf_rocm_patches").addHandler(logging.StreamHandler(log := io.StringIO()))
    for _ in range(2):
        eval(how, {"Accelerator": accelerate.Accelerator, "PartialState": accelerate.PartialState, "trainer": trainer})
    return log.getvalue().split("cpu-fallback: ")[1:]


@pytest.fixture
def in_job():
    return interpreter(preload=("torch", "transformers.trainer")).call


@pytest.mark.parametrize("how", ["Accelerator()", "trainer()"])
def test_it_warns_once_with_the_install_line(in_job, how):
    [warning] = in_job(warnings_of, "gfx1100 gfx1036", how)
    assert "is a CPU build" in warning and warning.splitlines()[-1].startswith("python -m pip install")


@pytest.mark.parametrize(
    ("gpus", "options"),
    [
        ("", {}),
        ("gfx1036", {}),
        ("gfx1100", {"nvidia": True}),
        ("gfx1100", {"rocm": True}),
        ("gfx1100", {"how": "Accelerator(cpu=True)"}),
        ("gfx1100", {"how": "trainer(use_cpu=True)"}),
        ("gfx1100", {"ACCELERATE_USE_CPU": "true"}),
        ("gfx1100", {"how": "PartialState(), Accelerator(cpu=True)"}),
        ("gfx1100", {"how": "PartialState(), Accelerator()", "ACCELERATE_USE_CPU": "True"}),
        ("gfx1100", {"closed": "dev/kfd"}),
        ("gfx1100", {"closed": "dev/dri/renderD128"}),
        ("gfx1100", {"CUDA_VISIBLE_DEVICES": ""}),
        ("gfx1100", {"HIP_VISIBLE_DEVICES": "-1"}),
        ("gfx1100", {"OMPI_COMM_WORLD_RANK": "1"}),
    ],
)
def test_it_is_silent_where_the_cpu_was_chosen_or_no_card_is_idle(in_job, gpus, options):
    assert in_job(warnings_of, gpus, **options) == []
