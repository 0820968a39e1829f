"""The blocks give the math back end's results, in less memory, to every caller."""

import itertools
import os
import sys

import pytest

from tests.support.radeon import DEVICE, needs_gpu, radeon

__all__ = ["radeon"]

CHECKPOINTS = ["reentrant", "non-reentrant", "saving products", "saving all"]


def calls(torch, kit, dtype):
    """By name: the tensors, and the other arguments."""

    def inputs(**sizes):
        return kit.inputs(**sizes, dtype=dtype)

    def random(*shape, **options):
        return kit.random(*shape, **{"dtype": dtype} | options)

    def holes(mask, value):
        mask[0, :, 3:20] = mask[1, :, -1] = value
        return mask

    causal, grouped = {"is_causal": True}, {"enable_gqa": True}
    query, key, value = inputs()
    return {
        "plain": (inputs(), {}),
        "causal": (inputs(), causal),
        "causal, more keys": (inputs(keys=101), causal),
        "causal, more queries": (inputs(queries=101, keys=37), causal),
        "grouped": (inputs(heads=6, key_heads=2), causal | grouped),
        "grouped, with a bias": ([*inputs(heads=6, key_heads=3), random(1, 6, 70, 70)], grouped),
        "one key head": (inputs(key_heads=1), {}),
        "other values": (inputs(value_size=5, keys=90), {}),
        **{f"scale {scale}": (inputs(), {"scale": scale}) for scale in (0.9, -0.3, 2)},
        **{
            f"boolean {shape}": ([*inputs(), kit.chance(*shape)], {})
            for shape in [(70, 70), (4, 70, 70), (2, 1, 70, 70), (2, 1, 1, 70), (2, 4, 70, 70)]
        },
        **{
            f"learnt {shape}": ([*inputs(), random(*shape)], {})
            for shape in [(70, 70), (2, 1, 1, 70), (1, 4, 70, 70), (2, 4, 70, 70)]
        },
        "float32 mask": ([*inputs(), random(2, 1, 70, 70, dtype=torch.float32, trains=False)], {}),
        "expanded mask": ([*inputs(), kit.chance(2, 1, 1, 70).expand(2, 4, 70, 70)], {}),
        "expanded, learnt": ([*inputs(), random(1, 1, 70, 70).expand(2, 4, 70, 70)], {}),
        "masked queries": ([*inputs(), holes(kit.chance(2, 1, 70, 1), False)], {}),
        "masked rows": ([*inputs(), holes(kit.chance(2, 1, 70, 70), False)], {}),
        "masked rows, learnt": ([*inputs(), holes(random(2, 1, 70, 70).detach(), -torch.inf).requires_grad_()], {}),
        "first keys masked": ([*inputs(), (torch.arange(70, device=DEVICE) > 4)[None]], {}),
        "transposed": ([random(2, 70, 4, 8).transpose(1, 2) for _ in range(3)], causal),
        "packed": (list(random(2, 70, 3, 4, 8).permute(2, 0, 3, 1, 4)), causal),
        "odd strides": ([random(2, 4, 8, 70).mT, random(2, 4, 140, 16)[..., ::2, 1::2], value], {}),
        "expanded": ([query, key[:, :1].expand(2, 4, 70, 8), value[:1].expand(2, 4, 70, 8)], {}),
        "two dimensions": ([random(70, 8), random(90, 8), random(90, 8), random(70, 90)], {}),
        "three dimensions": ([random(5, 70, 8) for _ in range(3)], causal),
        "five dimensions": ([*(random(2, 3, 2, 40, 8) for _ in range(3)), random(3, 1, 40, 40)], {}),
        "shared keys": ([query, key[:1], value[:1]], {}),
        "shared queries": ([query[:1], key, value, kit.chance(2, 1, 70, 70)], {}),
        "only the query trains": ([query, key.detach(), value.detach()], {}),
        "only the value trains": ([query.detach(), key.detach(), value], causal),
        "only the mask trains": ([*(it.detach() for it in inputs()), random(70, 70)], {}),
        "inference": ([it.detach() for it in inputs()], causal),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("dtype", "scores_per_block", "is_mixed"),
    [
        *(("float64", scores, False) for scores in (2500, 12_000, 1 << 20)),
        ("float32", 12_000, False),
        *((dtype, 12_000, is_mixed) for dtype in ("float16", "bfloat16") for is_mixed in (False, True)),
    ],
)
def test_outputs_and_gradients_are_right_to_the_last_rounding(radeon, dtype, scores_per_block, is_mixed):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()
        kit.tiling.BYTES_PER_BLOCK = scores_per_block * (8 if dtype == "float64" else 4)
        kit.mixed_products.are_better_for = lambda _: is_mixed
        for name, (tensors, options) in calls(torch, kit, getattr(torch, dtype)).items():
            print(name)
            with kit.in_blocks():
                found = kit.results(kit.attention, tensors, **options)
            # A batch that is broadcast is summed after the rounding.
            tolerance = kit.ROUNDING[getattr(torch, dtype)] * (2 if name.startswith("shared") else 1)
            kit.assert_close(found, kit.exact(kit.attention, tensors, **options), tolerance)
            assert found[0].dtype == tensors[0].dtype and found[0].is_contiguous()


def test_rows_masked_by_the_lowest_number_and_nan_come_out_as_on_stock(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()

        def padded():
            mask = torch.zeros(2, 1, 70, 70, device=DEVICE)
            mask[0, :, :9] = mask[0, ..., :9] = torch.finfo(torch.float32).min
            return kit.results(kit.attention, [*kit.inputs(), mask])

        with kit.in_blocks():
            kit.assert_like_stock(padded, 1e-5)
        query, key, value = kit.inputs(trains=False)
        query[0, 1, 5] = key[1, 2, 7] = torch.nan
        mask = kit.chance(70, 70)
        kit.assert_like_stock(lambda: [kit.attention(query, key, value, mask).isnan()])


def test_autocast_and_the_switch_for_16_bit_math(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()

        def step():
            with torch.autocast(DEVICE, torch.bfloat16):  # The backward pass too, as some programs have it.
                query, key, value = kit.inputs()
                return kit.results(kit.attention, [query, key.bfloat16(), value, kit.random(70, 70)])

        for is_allowed in (False, True):
            torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(is_allowed)
            with kit.in_blocks():
                kit.assert_like_stock(step, 4e-2)


@pytest.mark.parametrize("how", CHECKPOINTS)
def test_gradient_checkpointing(radeon, how):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()
        with kit.stock():
            expected = kit.train_a_stack("none")
        torch.manual_seed(0)
        with kit.in_blocks():
            kit.assert_close(kit.train_a_stack(how), expected, 1e-4)


def test_a_mode_around_the_forward_pass_alone_does_not_upset_a_checkpoint(radeon):
    @radeon
    def _(torch, kit):
        from torch.utils.flop_counter import FlopCounterMode

        kit.as_without_fused_kernels()

        def counted(*tensors):
            with FlopCounterMode(display=False) as counter:
                output = kit.checkpointed(kit.attention, "non-reentrant")(*tensors)
            assert counter.get_total_flops() == 2 * 2 * (2 * 4 * 70 * 70 * 8)
            return output

        with kit.in_blocks():
            kit.assert_like_stock(lambda: kit.results(counted, kit.inputs()), 1e-5)


def test_inputs_and_the_output_may_be_overwritten_and_a_kept_graph_used_twice(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()

        def step():
            leaves = kit.inputs(dtype=torch.bfloat16)
            tensors = [*(leaf * 1 for leaf in leaves), kit.random(70, 70, trains=False)]
            output = kit.attention(*tensors).mul_(2)
            for tensor in tensors:
                tensor.zero_()
            output.sum().backward(retain_graph=True)
            output.square().sum().backward()
            return [output, *(leaf.grad for leaf in leaves)]

        with kit.in_blocks():
            kit.assert_like_stock(step, 2e-2)


def test_every_caller_is_served(radeon):
    @radeon
    def _(torch, kit):
        from concurrent.futures import ThreadPoolExecutor

        from torch.nn.attention.bias import causal_lower_right

        kit.as_without_fused_kernels()
        with kit.stock():
            taken_earlier = torch.nn.functional.scaled_dot_product_attention
        layer = torch.nn.MultiheadAttention(16, 2, batch_first=True).to(DEVICE)
        callers = [
            taken_earlier,
            torch.ops.aten.scaled_dot_product_attention,
            lambda query, key, value: kit.attention(value=value, key=key, query=query, attn_mask=None, dropout_p=0),
            lambda query, key, value: kit.attention(query[:, :, :50], key, value, causal_lower_right(50, 70)),
            lambda *tensors: layer(*(it[:, :2].transpose(1, 2).flatten(2) for it in tensors), need_weights=False)[0],
            lambda *tensors: ThreadPoolExecutor().submit(kit.attention, *tensors).result(),
        ]
        if DEVICE == "cuda":
            del callers[3]  # There it calls a fused kernel by itself.
        for caller in callers:
            with kit.in_blocks():
                kit.assert_like_stock(lambda caller=caller: kit.results(caller, kit.inputs()), 1e-5)
        for mode, trains in itertools.product((torch.no_grad, torch.inference_mode), (True, False)):
            tensors = kit.inputs(trains=trains)
            with mode(), kit.in_blocks():
                kit.assert_like_stock(lambda tensors=tensors: [kit.attention(*tensors)], 1e-5)
                kit.assert_like_stock(lambda: [kit.attention(*kit.inputs(trains=False))], 1e-5)


def test_transformers_models_train_as_on_stock(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()
        with kit.in_blocks():
            kit.assert_like_stock(lambda: kit.train_models(torch.float32, steps=1), 1e-4)


def test_at_the_real_sizes_only_large_calls_without_dropout_leave_stock(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels(tiny_blocks=False)
        with kit.in_blocks(False):
            kit.assert_like_stock(lambda: kit.results(kit.attention, kit.inputs(queries=512), is_causal=True))
            long_cache = kit.random(1, 1, 1 << 18, 1, trains=False)
            kit.assert_like_stock(
                lambda: [kit.attention(kit.random(1, 128, 1, 1, trains=False), long_cache, long_cache)]
            )
        for gib, heads, is_large in [(16, 8, True), (64, 8, False), (192, 32, True)]:
            kit.large_calls._memory_of = lambda _, gib=gib: gib << 30
            with kit.in_blocks(is_large):
                kit.attention(*kit.inputs(1, heads, queries=2048, size=2, trains=False), is_causal=True)
        kit.as_without_fused_kernels()
        with kit.in_blocks(False):
            kit.assert_like_stock(lambda: kit.results(kit.attention, kit.inputs(), dropout_p=0.3))


def test_a_call_that_a_fused_kernel_takes_is_left_to_it(radeon):
    @radeon
    def _(torch, kit):
        kit.as_if_tiny_calls_were_large()
        with kit.in_blocks(False):
            kit.assert_like_stock(lambda: [kit.attention(*kit.inputs(dtype=torch.float16, size=64))])
        with kit.only("MATH"), kit.in_blocks():
            kit.attention(*kit.inputs())


def test_no_tensor_is_larger_than_a_block(radeon):
    @radeon
    def _(torch, kit):
        from torch.utils._python_dispatch import TorchDispatchMode

        sizes = []

        class Sizes(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                result = operator(*args, **kwargs or {})
                sizes.append(result.untyped_storage().nbytes() // 4 if isinstance(result, torch.Tensor) else 0)
                return result

        kit.as_without_fused_kernels()
        kit.tiling.BYTES_PER_BLOCK = 4 * 20_000
        tensors, mask = kit.inputs(queries=300, key_heads=2), kit.chance(2, 1, 1, 300).expand(2, 4, 300, 300)
        with Sizes():
            kit.results(kit.attention, tensors, is_causal=True, enable_gqa=True)
            kit.results(kit.attention, [*tensors, mask], enable_gqa=True)
            kit.results(kit.attention, kit.inputs(1, 1, queries=2000, keys=20), is_causal=True)
        assert 10_000 < max(sizes) <= 20_000


def test_mixed_products_are_used_only_if_they_prove_right_and_faster(radeon):
    @radeon
    def _(torch, kit):
        def right(left, right, factor):
            return left.float() @ right.float() * factor

        def passes(product, seconds):
            kit.mixed_products._mixed_product = product
            kit.mixed_products._seconds = lambda compute, _: seconds if compute.func is product else 1.0
            return kit.mixed_products._are_right_and_faster(torch.device(DEVICE), torch.bfloat16)

        def refused(*_):
            raise RuntimeError("gemm input type at::BFloat16 and output type float is not supported for ROCm")

        kit.mixed_products._TRIALS, state = kit.mixed_products._TRIALS[:1], torch.get_rng_state()
        assert passes(right, 0.5) and not passes(right, 0.9) and not passes(refused, 0.5)
        assert not passes(lambda *args: right(*args).bfloat16().float(), 0.5)
        assert not passes(lambda *args: right(*args) * torch.nan, 0.5)
        assert torch.equal(torch.get_rng_state(), state)


@needs_gpu
def test_a_video_models_call_needs_under_2_gib(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels(tiny_blocks=False)
        tensors = torch.randn(3, 1, 32_000, 40, 128, device="cuda", dtype=torch.bfloat16).transpose(2, 3)
        with torch.inference_mode():
            output = kit.attention(*tensors)
        assert torch.cuda.max_memory_allocated() - tensors.nbytes - output.nbytes < 2 << 30
        with kit.stock(), kit.only("FLASH_ATTENTION"):
            kit.assert_close([output], [kit.attention(*tensors)], 1e-2)


@pytest.mark.parametrize(
    ("gpu", "version", "variable", "expected"),
    [
        ("gfx1151", "2.11.0+rocm7.2", None, "doctor --probe"),
        ("gfx1100", "2.9.1+rocm6.4", None, "Leave them off"),
        ("gfx1151", "2.11.0+rocm7.2", "0", None),
        ("gfx1100", "2.11.0+rocm7.2", None, None),
        ("gfx1030", "2.11.0+rocm7.2", None, None),
    ],
)
def test_it_says_once_how_to_get_the_experimental_kernels_and_never_turns_them_on(
    radeon, gpu, version, variable, expected
):
    @radeon
    def _(torch, kit):
        from hf_rocm_patches.hardware import ARCHITECTURES
        from hf_rocm_patches.hardware.aotriton import EXPERIMENTAL

        sys.modules["torch.version"].__version__ = version
        os.environ.update({EXPERIMENTAL: variable} if variable else {})
        kit.large_calls.architecture_of = lambda _: ARCHITECTURES[gpu]
        kit.as_without_fused_kernels()
        kit.attention(*kit.inputs(queries=4))
        kit.attention(*kit.inputs(dtype=torch.float64))  # No kernel would take it.
        assert kit.said == []
        for _ in range(2):
            kit.attention(*kit.inputs())
        assert [f"{EXPERIMENTAL}=1" in line and expected in line for line in kit.said] == ([True] if expected else [])
        assert os.environ.get(EXPERIMENTAL) == variable
