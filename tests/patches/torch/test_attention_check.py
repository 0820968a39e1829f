"""Faults of each reported kind are put into torch's real fused kernels. Sound kernels must be left alone."""

import itertools

import pytest

from hf_rocm_patches.patches.torch._attention_reproduction import faulty_kernels
from tests.support.radeon import DEVICE, needs_gpu, radeon

__all__ = ["radeon"]

CHECKPOINTS = ["none", "reentrant", "non-reentrant", "saving products", "saving all"]


def every_second(fault, start=1):
    count = itertools.count(start)
    return lambda *args: next(count) % 2 or fault(*args)


def zeros(results, _):
    results[0].zero_()


def launch_failure(*_):
    raise RuntimeError("HIP error: invalid argument\nSearch for `hipErrorInvalidValue'")


def faults():
    """By name: the fault in the forward kernel, and in the backward one."""
    nan = float("nan")
    return {
        "zeros": (zeros, None),
        "large errors": (lambda results, _: results[0].mul_(1.2), None),
        "saturated": (lambda results, _: results[0].fill_(512), None),
        "one NaN": (lambda results, _: results[0][1, 2, 101, 7].fill_(nan), None),
        "NaN in every second call": (every_second(lambda results, _: results[0][:, :, 10:12].fill_(nan)), None),
        "NaN in the log-sum-exp": (every_second(lambda results, _: results[1][:, :, 10:12].fill_(nan), 0), None),
        "the last tile": (lambda results, _: results[0][:, :, 192:].zero_(), None),
        "heads mixed up": (lambda results, _: results[0][:, 1:].copy_(results[0][:, 1:].flip(1)), None),
        "raises": (launch_failure, None),
        "raises in the backward pass": (None, launch_failure),
        "the query's gradient": (None, zeros),
        "the key's gradient": (None, lambda results, _: results[1].mul_(1.5)),
        "the value's gradient": (None, lambda results, _: results[2].mul_(0.8)),
        "one NaN in a gradient": (None, every_second(lambda results, _: results[1][0, 0, 33, 3].fill_(nan))),
    }


@pytest.mark.parametrize("fault", faults())
def test_a_fault_costs_one_warning_and_no_wrong_result(radeon, fault):
    @radeon
    def _(torch, kit):
        for backend, dtype in itertools.product(kit.FUSED, (torch.float16, torch.bfloat16)):
            kit.forget_verdicts()
            tensors = kit.inputs(queries=200, size=80, dtype=dtype)
            expected = kit.exact(kit.attention, tensors, is_causal=True)
            with kit.only(backend), faulty_kernels(*faults()[fault]):
                for _ in range(4):
                    kit.assert_close(
                        kit.results(kit.attention, tensors, is_causal=True), expected, 3 * kit.ROUNDING[dtype]
                    )
            with kit.only(backend), faulty_kernels(launch_failure), torch.inference_mode():
                kit.assert_close([kit.attention(*tensors, is_causal=True)], expected[:1], kit.ROUNDING[dtype])
            [warning] = kit.said
            assert f"{str(dtype)[6:]} heads of 80" in warning and "HF_ROCM_PATCHES_DISABLE=attention-check" in warning


def test_only_the_kind_that_is_wrong_goes_to_the_blocks(radeon):
    @radeon
    def _(torch, kit):
        def inputs(**options):
            return kit.inputs(**{"size": 64, "dtype": torch.float16, "trains": False} | options)

        query, key, value = inputs()
        kinds = [
            ([query, key, value.transpose(1, 2).contiguous().transpose(1, 2)], {}),
            ([query, key, value, kit.chance(2, 1, 70, 70)], {}),
            ([query, key, value, kit.random(2, 4, 70, 70, dtype=torch.float16, trains=False)], {}),
            ([query, key, value], {"is_causal": True}),
            (inputs(size=384), {}),
            (inputs(size=80, dtype=torch.float32), {"is_causal": True}),
            (inputs(dtype=torch.bfloat16), {}),
            (inputs(key_heads=2), {"enable_gqa": True}),
            ([*inputs(key_heads=2), kit.random(2, 4, 70, 70, dtype=torch.float16, trains=False)], {"enable_gqa": True}),
        ]
        kinds = [it for it in kinds if torch._fused_sdp_choice(*it[0], **it[1]) != int(kit.SDPBackend.MATH)]
        assert len(kinds) >= 7
        for _ in range(20):
            kit.attention(query, key, value)
        for tensors, options in kinds:  # Each was left alone while those before it were found wrong.
            with kit.in_blocks(False):
                sound = kit.attention(*tensors, **options)
            with faulty_kernels(lambda results, _: results[0].copy_(results[0].roll(1, -2))), kit.in_blocks():
                replaced = kit.attention(*tensors, **options)
            kit.assert_close([replaced], [sound], 2e-2)
            assert replaced.stride() == sound.stride()
        with kit.in_blocks(False):
            kit.attention(query, key, value)


def test_an_error_that_the_kernel_leaves_to_the_next_operation(radeon):
    @radeon
    def _(torch, kit):
        from torch.utils._python_dispatch import TorchDispatchMode

        class Runtime(TorchDispatchMode):
            has_error = False

            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                if self.has_error and not operator.is_view:
                    self.has_error = False
                    launch_failure()
                results = operator(*args, **kwargs or {})
                self.has_error |= "_scaled_dot_product" in str(operator)
                return results

        tensors = kit.inputs(size=64, dtype=torch.float16)
        with Runtime() as runtime:
            runtime.has_error = True  # An earlier operation's is not the kernel's.
            assert kit.outcome(lambda: kit.attention(*tensors))[0] is RuntimeError and kit.said == []
            found = kit.results(kit.attention, tensors)
        kit.assert_close(found, kit.exact(kit.attention, tensors), kit.ROUNDING[torch.float16])
        assert len(kit.said) == 1 and "invalid argument" in kit.said[0]


def test_a_wrong_gradient_of_the_mask(radeon):
    @radeon
    def _(torch, kit):
        from hf_rocm_patches.patches.torch._attention.call import Call
        from hf_rocm_patches.patches.torch.attention_check.comparison import Verdict, judge_gradients

        for shape in ((2, 4, 70, 70), (1, 4, 70, 70), (70, 70)):
            tensors = [*kit.inputs(dtype=torch.float16), kit.random(*shape, dtype=torch.float16)]
            output = kit.attention(*tensors)
            *others, of_mask = torch.autograd.grad(output, tensors, upstream := torch.randn_like(output))
            call = Call(*tensors, False, None, False, None)
            with torch.no_grad():
                verdicts = [judge_gradients(call, upstream, [*others, of_mask * factor], 0) for factor in (1, 0.8)]
            assert verdicts == [Verdict.RIGHT, Verdict.WRONG] and kit.said == []


@pytest.mark.parametrize("how", CHECKPOINTS)
def test_a_verdict_between_a_checkpoints_two_passes(radeon, how):
    @radeon
    def _(torch, kit):
        def steps():
            torch.manual_seed(0)
            return [it for _ in range(3) for it in kit.train_a_stack(how, layers=5, size=16)]

        def from_call(first):
            count = itertools.count(1)
            return lambda *args: next(count) >= first and zeros(*args)

        with kit.stock():
            expected = steps()
        with kit.in_blocks(False):
            kit.assert_close(steps(), expected, 0 if DEVICE == "cpu" else 1e-5)
        assert [kind.gradients.is_full and not kind.awaiting_recomputation for kind in kit.trust._kinds.values()] == [
            True
        ]
        for faults in ({"forward": from_call(4)}, {"backward": from_call(3)}):
            kit.forget_verdicts()
            with faulty_kernels(**faults):
                kit.assert_close(steps(), expected, 1e-3)
            assert len(kit.said) == 1


def test_a_kept_graph_is_recomputed_again_after_the_last_check(radeon):
    @radeon
    def _(torch, kit):
        output = kit.checkpointed(kit.attention, "non-reentrant")(*kit.inputs())
        for _ in range(12):
            kit.results(kit.attention, kit.inputs())
            output.sum().backward(retain_graph=True)
        assert "OnTrial" in kit.attention(*kit.inputs()).grad_fn.name()
        del output
        assert "OnTrial" not in kit.attention(*kit.inputs()).grad_fn.name()


@pytest.mark.parametrize("with_a_forward_pass", [False, True])
def test_the_last_check_falls_between_two_backward_passes_through_one_checkpoint(radeon, with_a_forward_pass):
    @radeon
    def _(torch, kit):
        def branches(query, key, other):
            return kit.attention(query, key, key).tanh(), other.tanh().sin()

        def step():
            tensors = kit.inputs()
            for branch in kit.checkpointed(branches, "non-reentrant")(*tensors):
                branch.sum().backward()  # The second recomputes the attention too, whose own backward pass is over.
                with_a_forward_pass and kit.attention(*tensors)
            return [tensor.grad for tensor in tensors]

        for _ in range(kit.trust.CHECKS + 1):
            kit.assert_like_stock(step, 1e-5)
        assert "OnTrial" not in kit.attention(*kit.inputs()).grad_fn.name()


def test_a_sound_kernel_gives_the_same_bits_and_is_soon_left_alone(radeon):
    @radeon
    def _(torch, kit):
        hooked = []

        def step():
            query, key, _ = (
                it.transpose(1, 2) for it in kit.inputs(heads=60, queries=4, size=64, dtype=torch.bfloat16)
            )
            key.register_hook(hooked.append)

            def attend(query, key):
                with kit.only(backend):  # The backward pass runs outside this.
                    return kit.attention(query, key, key, is_causal=True)

            found = kit.results(attend, [query, key])
            return [*found, *(torch.tensor(it.stride()) for it in found)]

        for backend in kit.FUSED:  # noqa: B007
            with kit.watching_checks() as checks:
                for _ in range(12):
                    kit.assert_like_stock(step)
            assert checks.call_count == 2 * kit.trust.CHECKS
        assert len(hooked) == 24 * len(kit.FUSED) and kit.said == []


def test_calls_that_show_nothing_earn_no_trust_and_are_not_checked_for_ever(radeon):
    @radeon
    def _(torch, kit):
        tensors, blank = kit.inputs(trains=False), torch.zeros(2, 4, 70, 8, device=DEVICE)
        with faulty_kernels(zeros):
            for _ in range(20):
                kit.attention(blank, blank, blank)
            assert kit.said == [] and kit.attention(*tensors).any()
        with kit.watching_checks() as checks:
            for _ in range(100):
                kit.attention(blank, blank, blank, is_causal=True)
        assert checks.call_count == kit.trust.MOST_ATTEMPTS


def hard_calls(torch, kit, dtype):
    """By name: the tensors, and a factor for the output, which scales the gradients."""

    def changed(change, mask=None, factor=1.0, **sizes):
        tensors = change(*kit.inputs(**{"queries": 200, "size": 64} | sizes, trains=False))
        return [*(it.to(dtype).requires_grad_() for it in tensors), *([] if mask is None else [mask])], factor

    def same(*tensors):
        return tensors

    def poisoned(which, number):
        return lambda *tensors: [it.index_fill(2, late, number) if n == which else it for n, it in enumerate(tensors)]

    def padding(number):
        seen = torch.ones(2, 1, 200, 200, dtype=torch.bool, device=DEVICE).tril()
        seen[0, :, :, :50] = False
        return seen if number is None else torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, number)

    late, distance = torch.tensor([150], device=DEVICE), torch.arange(200, device=DEVICE)
    alike, lowest, no_numbers = (distance >= 100).long(), torch.finfo(dtype).min, (torch.nan, torch.inf)
    return {
        **{f"scores times {it**2}": changed(lambda q, k, v, it=it: (q * it, k * it, v)) for it in (0.01, 3, 10, 60)},
        "keys with a large mean": changed(lambda q, k, v: (q + 3, k + 100, v)),
        "values with a large mean": changed(lambda q, k, v: (q, k, v + 300)),
        "equal values": changed(lambda q, k, v: (q, k, v * 0 + 0.3)),
        "tiny values": changed(lambda q, k, v: (q, k, v * 1e-6)),
        "two kinds of token": changed(lambda *tensors: [it[:, :, alike] for it in tensors]),
        "a sink": changed(lambda q, k, v: (q + 1, k.index_fill(2, late * 0, 3), v)),
        "self-attention": changed(lambda q, k, v: (q, q, q)),
        "one key": changed(same, keys=1),
        "one query": changed(same, queries=1, keys=3000),
        "small heads": changed(same, size=8),
        **{f"gradients times {it}": changed(same, factor=it) for it in (1e-7, 1e-5, 1e3, 2e4, torch.inf)},
        **{f"{it} in input {n}": changed(poisoned(n, it), padding(None)) for n in range(3) for it in no_numbers},
        **{f"padding by {it}": changed(same, padding(it)) for it in (None, -torch.inf, lowest, -1e4, -1e3)},
        "NaN in the mask": changed(same, padding(torch.nan)),
        "ALiBi": changed(same, (distance * 0.7).to(dtype).expand(1, 1, 200, 200).contiguous()),
    }  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_no_false_alarm_on_hard_inputs(radeon, dtype):
    @radeon
    def _(torch, kit):
        alarms = []
        for backend, (name, (tensors, factor)) in itertools.product(
            kit.FUSED, hard_calls(torch, kit, getattr(torch, dtype)).items()
        ):
            for is_causal in {False, len(tensors) == 3}:
                kit.forget_verdicts()
                with kit.sdpa_kernel([getattr(kit.SDPBackend, backend), kit.SDPBackend.MATH]):
                    output = kit.attention(*tensors, is_causal=is_causal)
                    for upstream in (torch.randn_like(output), torch.ones_like(output)):
                        torch.autograd.grad(output, tensors[:3], upstream * factor, retain_graph=True)
                alarms += [(name, is_causal, line) for line in kit.said]
        assert alarms == []


def test_whatever_a_kernel_makes_of_fully_masked_rows_stands_but_not_a_fault_beside_them(radeon):
    @radeon
    def _(torch, kit):
        tensors = [*kit.inputs(size=64, dtype=torch.float16), kit.chance(2, 1, 70, 70)]
        tensors[3][0, :, :9] = False
        for filling in (0.0, 1.0, torch.nan):
            with faulty_kernels(lambda results, _, filling=filling: results[0][0, :, :9].fill_(filling)):
                kit.results(kit.attention, tensors)
            assert kit.said == []
        with faulty_kernels(lambda results, _: results[0][0, :, :10].fill_(torch.nan)):
            assert kit.attention(*tensors).isfinite().all() and len(kit.said) == 1


def test_no_false_alarm_on_transformers_models(radeon):
    @radeon
    def _(torch, kit):
        for dtype in (torch.bfloat16, torch.float16):
            with kit.in_blocks(False):
                kit.assert_like_stock(lambda dtype=dtype: kit.train_models(dtype), 0 if DEVICE == "cpu" else 2e-2)
        assert kit.said == [] and all(kind.gradients.passed for kind in kit.trust._kinds.values())


def test_running_out_of_memory_propagates_and_does_not_count(radeon):
    @radeon
    def _(torch, kit):
        from unittest import mock

        for error in (torch.OutOfMemoryError("Tried to allocate 2 GiB"), RuntimeError("HIP error: out of memory")):
            for side in ("forward", "backward"):
                with faulty_kernels(**{side: mock.Mock(side_effect=error)}):
                    assert kit.outcome(lambda: kit.results(kit.attention, kit.inputs())[0])[0] is type(error)
            with mock.patch.object(kit.trust, "judge_output", side_effect=error):  # Only the check has no room.
                kit.assert_like_stock(lambda: [kit.attention(*kit.inputs())])
        with kit.in_blocks(False):
            kit.results(kit.attention, kit.inputs())
        assert kit.said == []


def test_an_error_that_the_plain_computation_shares_or_anomaly_detection_raises_does_not_count(radeon):
    @radeon
    def _(torch, kit):
        from unittest import mock

        with faulty_kernels(launch_failure), mock.patch.object(kit.blocks, "attend", launch_failure):
            assert "invalid argument" in kit.outcome(lambda: kit.attention(*kit.inputs()))[1]
        output = kit.attention(*kit.inputs())
        with torch.autograd.detect_anomaly():
            assert "nan values" in kit.outcome(lambda: output.backward(output.detach() * torch.nan))[1]
        assert kit.said == []


def test_a_flop_counter_sees_nothing_of_the_check(radeon):
    @radeon
    def _(torch, kit):
        from torch.utils.flop_counter import FlopCounterMode

        def flops():
            with FlopCounterMode(display=False) as counter:
                kit.attention(*kit.inputs()).sum().backward()
            return [torch.tensor(counter.get_total_flops())]

        kit.assert_like_stock(flops)


@needs_gpu
def test_calls_with_dropout_and_under_graph_capture_are_not_checked(radeon):
    @radeon
    def _(torch, kit):
        tensors = kit.inputs(size=64, dtype=torch.float16)
        with kit.stock():
            kit.attention(*tensors)
        with kit.watching_checks() as checks:
            kit.results(kit.attention, tensors, dropout_p=0.1)
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                kit.attention(*tensors)
        assert not checks.called
