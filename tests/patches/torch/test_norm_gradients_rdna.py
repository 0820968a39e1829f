"""The installed torch has the fix, so the patch is started by hand, and the GPU's kernel is a stand-in."""

from unittest import mock

import pytest

from hf_rocm_patches.patches.torch.norm_gradients_rdna import PATCH
from hf_rocm_patches.patches.torch.norm_gradients_rdna.reproducer import as_on_the_gpu, with_faulty_gpu_kernel
from hf_rocm_patches.testing import fake_gpu, relative_error
from tests.support.gpu_identities import listen
from tests.support.interpreters import interpreter


def rms_norm_backward(grad, inputs, shape, _rstd, weight, wanted):
    import torch

    with torch.enable_grad():
        leaves = [tensor.detach().double().requires_grad_() for tensor in (inputs, weight)]
        found = torch.autograd.grad(torch.rms_norm(leaves[0], shape, leaves[1], 1e-5), leaves, grad.double())
    return tuple(it.to(grad.dtype) if is_wanted else None for it, is_wanted in zip(found, wanted, strict=True))


def gradients(gpu, norm="layer", sizes=(4, 32, 48), dimensions=1, dtype="float32", wanted=(True,) * 3, faulty=True):
    """The largest error, and what the patch said."""
    import torch

    fake_gpu(gpu)
    said, backward = listen(PATCH.id), torch.ops.aten.native_layer_norm_backward.default
    PATCH.on_import()
    PATCH.on_import()
    from hf_rocm_patches.patches.torch.norm_gradients_rdna import gradients

    gradients._ELEMENTS_AT_ONCE = 1000
    shape, kind = sizes[-dimensions:], getattr(torch, dtype)
    (grad, inputs), (weight, bias) = torch.randn(2, *sizes).to(kind), torch.randn(2, *shape).to(kind)
    inputs = (inputs + 1).transpose(0, 1).contiguous().transpose(0, 1)
    if faulty:
        _held = with_faulty_gpu_kernel(backward, backward)
    else:
        _held = torch.library.Library("aten", "IMPL")
        _held.impl(backward, lambda *args: backward(*args), "CUDA")
    if norm == "layer":
        _, mean, rstd = torch.native_layer_norm(inputs, shape, weight, bias, 1e-5)
        right, args = backward, (grad, inputs, shape, mean, rstd, weight, bias, wanted)
    else:
        right, backward = rms_norm_backward, torch.ops.aten._fused_rms_norm_backward.default
        _held_too = with_faulty_gpu_kernel(backward, right)
        rstd = (inputs.float().square().flatten(-dimensions).mean(-1, keepdim=True) + 1e-5).rsqrt()
        args = (grad, inputs, shape, rstd, weight, wanted[:2])
    pairs = list(zip(as_on_the_gpu(backward, *args), right(*args), strict=True))
    assert all(a is b is None or (a.shape, a.dtype) == (b.shape, b.dtype) for a, b in pairs)
    return max(relative_error(*pair) for pair in pairs if pair[0] is not None), said()


@pytest.mark.parametrize("norm", ["layer", "rms"])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-5),
        ({"dtype": "bfloat16"}, 0.02),
        ({"sizes": (8, 8, 6, 10), "dimensions": 2}, 1e-5),
        ({"wanted": (False, True, False)}, 1e-5),
    ],
)
def test_a_faulty_kernel_is_replaced(norm, options, tolerance):
    error, said = interpreter().call(gradients, "gfx1151", norm, **options)
    assert error < tolerance and said == ["WARNING"]


@pytest.mark.parametrize(
    ("gpu", "options"),
    [("gfx1201", {"faulty": False}), ("gfx1201", {"wanted": (True, False, False)})],
    ids=["a build with the fix", "frozen weights"],
)
def test_a_right_result_is_the_kernels_own(gpu, options):
    assert interpreter().call(gradients, gpu, **options) == (0, [])


@pytest.mark.parametrize(("gpu", "options"), [("gfx942", {}), ("gfx1201", {"sizes": (7, 9, 48)})])
def test_other_gpus_and_few_rows_keep_the_kernel(gpu, options):
    error, said = interpreter().call(gradients, gpu, **options)
    assert error > 0.1 and said == []


def test_autograd_comes_this_way_the_cpu_is_untouched_and_revert_leaves_nothing():
    def check():
        import torch

        def derivatives():
            torch.manual_seed(0)
            norm, inputs = torch.nn.LayerNorm(32), torch.randn(128, 32, requires_grad=True)
            first = torch.autograd.grad(norm(inputs).sin().sum(), [inputs, *norm.parameters()], create_graph=True)
            return [*first, *torch.autograd.grad(first[0].square().sum(), norm.weight)]

        fake_gpu("gfx1151")
        stock, table = derivatives(), torch._C._dispatch_dump("aten::native_layer_norm_backward")
        PATCH.on_import()
        from hf_rocm_patches.patches.torch.norm_gradients_rdna import gradients

        with mock.patch.object(gradients, "_would_be_wrong", wraps=gradients._would_be_wrong) as asked:
            assert all(map(torch.equal, derivatives(), stock)) and asked.called
        PATCH.on_revert()
        assert torch._C._dispatch_dump("aten::native_layer_norm_backward") == table

    interpreter().call(check)
