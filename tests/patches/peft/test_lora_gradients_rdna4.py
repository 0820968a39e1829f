import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.peft.lora_gradients_rdna4.reproducer import faulting_products, lora_layer
from hf_rocm_patches.testing import fake_gpu, fake_rocm_build, relative_error
from hf_rocm_patches.testing.low_precision import as_if_on_gpu
from tests.support.gpu_identities import listen
from tests.support.interpreters import interpreter

ID = "lora-gradients-rdna4"


@pytest.fixture
def python(rocm_torch):
    return interpreter(preload=("peft", "peft.tuners.lora.bnb"), path=[rocm_torch])


def start(gpu="gfx1201", rocm="7.2.4"):
    fake_gpu(gpu)
    fake_rocm_build(rocm=rocm)
    return listen(ID)


def step(layer, forward=lambda layer, inputs: layer(inputs), dtype="bfloat16", shape=(2, 47, 128)):
    """The output and the input's gradient, the weights' gradients, and the number of products that could fault."""
    import torch

    torch.manual_seed(0)
    inputs = torch.randn(shape, dtype=getattr(torch, dtype), requires_grad=True)
    layer.zero_grad()
    with faulting_products() as found:
        output = forward(layer, as_if_on_gpu(inputs))
        output.float().square().sum().backward()
    gradients = [it.grad.as_subclass(torch.Tensor) for it in layer.parameters() if it.requires_grad]
    return [it.as_subclass(torch.Tensor) for it in (output, inputs.grad)], gradients, len(found)


@pytest.mark.parametrize(
    ("gpu", "rocm", "dtype", "expected"),
    [
        ("gfx1201", "7.2.4", "bfloat16", (0, ["INFO"])),
        ("gfx1200", "10.0.0", "float16", (0, ["INFO"])),
        ("gfx1201", "7.2.4", "float32", (0, [])),
        ("gfx1201", "7.1.1", "bfloat16", (2, [])),
        ("gfx1201", "10.1.0", "bfloat16", (2, [])),
        ("gfx1100", "7.2.4", "bfloat16", (2, [])),
    ],
)
def test_it_acts_on_the_reported_gpus_releases_and_dtypes(python, gpu, rocm, dtype, expected):
    def train():
        import torch

        said = start(gpu, rocm)
        return step(lora_layer(torch.nn.Linear(128, 64)).to(getattr(torch, dtype)), dtype=dtype)[2], said()

    assert python.call(train) == expected


def under_autocast(layer, inputs):
    import torch

    with torch.autocast("cpu", torch.bfloat16):
        return layer(inputs)


def checkpointed(layer, inputs):
    from torch.utils.checkpoint import checkpoint

    return checkpoint(layer, inputs, use_reentrant=False)


def with_gradient_penalty(layer, inputs):
    import torch

    return torch.autograd.grad(layer(inputs).square().sum(), inputs, create_graph=True)[0]


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({}, {"shape": (94, 128)}),
        ({"lora_dropout": 0.5}, {"forward": checkpointed}),
        ({"lora_bias": True}, {}),
        ({"use_dora": True}, {}),
        ({}, {"forward": under_autocast, "dtype": "float32"}),
        ({"4bit": True}, {}),
    ],
)
def test_the_output_is_stocks_and_the_gradients_are_within_rounding(python, settings, options):
    def compare():
        import bitsandbytes as bnb
        import torch

        start()
        if settings.pop("4bit", False):
            torch.nn.Sequential.is_loaded_in_4bit = True
            layer = lora_layer(bnb.nn.Linear4bit(128, 64, compute_dtype=torch.bfloat16).to("cpu"))
            assert type(layer).__name__ == "Linear4bit"
        else:
            layer = lora_layer(torch.nn.Linear(128, 64), **settings)
        layer.to(getattr(torch, options.get("dtype", "bfloat16")))
        exact, gradients, at_risk = step(layer, **options)
        hf_rocm_patches.revert(ID)
        stock_exact, stock_gradients, stock_at_risk = step(layer, **options)
        assert at_risk == 0 < stock_at_risk and all(map(torch.equal, exact, stock_exact))
        assert len(gradients) >= 2 and max(map(relative_error, gradients, stock_gradients)) < 0.01

    python.call(compare)


def test_second_derivatives_transforms_and_compiling_work_as_on_stock(python):
    def compare():
        import torch

        start()
        layer = lora_layer(torch.nn.Linear(128, 64)).bfloat16()
        transformed = [with_gradient_penalty, lambda layer, inputs: torch.vmap(layer)(inputs)]
        patched = [step(layer, forward)[1] for forward in transformed]
        torch.cuda.is_available = lambda: False  # dynamo would save the GPU's random state.
        torch.compile(layer, backend="eager", fullgraph=True)(torch.ones(4, 128, dtype=torch.bfloat16))
        hf_rocm_patches.revert(ID)
        for gradients, forward in zip(patched, transformed, strict=True):
            assert max(map(relative_error, gradients, step(layer, forward)[1])) < 0.02

    python.call(compare)


def test_an_adapters_output_can_be_changed_in_place(python):
    def check():
        import torch

        from hf_rocm_patches.patches.peft.lora_gradients_rdna4.linear import WithSafeGradients

        layer, inputs = torch.nn.Linear(16, 8, dtype=torch.bfloat16), torch.ones(2, 3, 16, dtype=torch.bfloat16)
        with WithSafeGradients():
            output = layer(inputs)
        assert output.grad_fn.name() == "_LinearBackward"
        output.mul_(2).sum().backward()
        assert layer.weight.grad.eq(12).all() and layer.bias.grad.eq(12).all()

    python.call(check)


def test_the_gradients_lie_in_memory_as_on_stock(python):
    def check():
        import torch

        said, layer = start(), lora_layer(torch.nn.Linear(128, 64)).bfloat16()
        loss = layer(as_if_on_gpu(torch.ones(4, 128, dtype=torch.bfloat16))).sum()
        gradients = torch.autograd.grad(loss, [it for it in layer.parameters() if it.requires_grad])
        return [it.is_contiguous() for it in gradients], said()

    assert python.call(check) == ([True, True], ["INFO"])


def test_a_trace_can_be_saved_and_an_inner_layer_compiled(python):
    def check():
        import io

        import torch

        from hf_rocm_patches.patches.peft.lora_gradients_rdna4.linear import WithSafeGradients

        layer, inputs = torch.nn.Linear(16, 8, dtype=torch.bfloat16), torch.ones(2, 3, 16, dtype=torch.bfloat16)
        compiled = torch.compile(lambda inputs: layer(inputs), backend="eager", fullgraph=True)
        with WithSafeGradients():
            traced = torch.jit.trace(layer, inputs)
            assert compiled(inputs).equal(traced(inputs))
        torch.jit.save(traced, io.BytesIO())

    python.call(check)
