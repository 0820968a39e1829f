import importlib

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches._patch_embedding_reproduction import convolutions
from tests.support.gpu_identities import TORCH, listen
from tests.support.interpreters import interpreter
from tests.support.moe import compiled

ID = "conv3d-wan-vae"
WAN = "diffusers.models.autoencoders.autoencoder_kl_wan"


@pytest.fixture
def python():
    return interpreter("diffusers==0.44.0", preload=(*TORCH, "hf_rocm_patches.testing.simulation:fake_rocm_build", WAN))


def turn_on(*, cpu_as_gpu=True):
    hf_rocm_patches.apply(ID)
    if cpu_as_gpu:
        importlib.import_module("hf_rocm_patches.patches._patch_embedding")._is_on_gpu = lambda _: True


def layer(*args, **kwargs):
    return importlib.import_module(WAN).WanCausalConv3d(*args, **kwargs)


def test_a_whole_vae_keeps_its_outputs_and_gradients_with_no_3d_convolution(python):
    def check():
        import torch
        from diffusers import AutoencoderKLWan

        vae = AutoencoderKLWan(base_dim=4, z_dim=4, dim_mult=[1, 2, 2, 2], num_res_blocks=1).double()
        clip, said = torch.randn(2, 3, 9, 16, 24, dtype=torch.float64), listen(ID)

        def step():
            with convolutions() as seen:
                output = vae(clip).sample
                gradients = torch.autograd.grad(output.square().sum(), [*vae.parameters()], materialize_grads=True)
            return (output, gradients), max(map(len, seen)), said()

        expected, *unasked = step()
        turn_on()
        found, *asked = step()
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)  # Its upsampling is in fp32.
        return unasked, asked

    assert python.call(check) == ([5, []], [4, ["INFO"]])


def test_the_cpu_other_convolutions_and_wrong_calls_are_stocks(python):
    def check():
        import torch

        plain, grouped, clip = layer(2, 2, 3), layer(2, 2, 3), torch.randn(1, 2, 3, 4, 4)
        grouped.groups, grouped.weight.data = 2, grouped.weight.data[:, :1]

        def outcome(module, inputs):
            try:
                with convolutions() as seen:
                    return module(inputs).tolist(), seen
            except RuntimeError as error:
                return str(error)

        calls = [(grouped, clip), (plain, clip[0]), (plain, clip[:, :1]), (plain, clip[:, :, :2]), (plain, clip.half())]
        stock = [outcome(*call) for call in [(plain, clip), *calls]]
        turn_on(cpu_as_gpu=False)
        on_the_cpu = outcome(plain, clip)
        turn_on()
        assert [on_the_cpu, *(outcome(*call) for call in calls)] == stock

    python.call(check)


def test_it_compiles_whole_and_is_exported_as_on_stock(python):
    def check():
        import torch

        module, clip, operators = layer(2, 4, 3, padding=1), torch.randn(1, 2, 3, 4, 4), set()
        expected = module(clip)
        turn_on()
        torch.testing.assert_close(compiled(module, operators)(clip), expected)
        assert "conv2d" in str(operators) and "conv3d" not in str(operators)
        assert "conv3d" in torch.export.export(module, (clip,)).graph_module.code

    python.call(check)
