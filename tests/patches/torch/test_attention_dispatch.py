"""Under both attention patches, the rest of torch behaves as on stock."""

import io
import itertools

import pytest

import hf_rocm_patches
from hf_rocm_patches.testing.sysfs import write_machine
from tests.support.interpreters import run_python
from tests.support.radeon import DEVICE, needs_gpu, radeon

__all__ = ["radeon"]


@pytest.fixture(params=["math", "fused"])
def job(request, radeon):
    """With the blocks at work, and with a fused kernel on trial."""
    is_math = request.param == "math"

    def run(body):
        @radeon
        def _(torch, kit):
            if is_math:
                kit.as_without_fused_kernels()
            body(torch, kit)
            assert not any("attention-check" in line for line in kit.said)

    return run


def operators_in(graph):
    return [str(node.target) for node in graph.nodes]


def assert_same(kit, compute):
    with kit.stock():
        expected = compute()
    assert compute() == expected
    return expected


def test_wrong_calls_get_torchs_own_errors_and_empty_ones_its_results(job):
    @job
    def _(torch, kit):
        query, key, value = kit.inputs()
        calls = [
            ([query, key.half(), value], {}),
            ([query.long(), key.long(), value.long()], {}),
            ([query, key[..., :5], value], {}),
            ([query, key[:, :3], value[:, :3]], {}),
            ([query, key[:, :2], value[:, :2]], {}),
            ([query, key[:, :3], value[:, :3]], {"enable_gqa": True}),
            ([query[0, 0], key[0, 0], value[0, 0]], {"enable_gqa": True}),
            ([query[0, 0, 0], key, value], {}),
            ([query, key.to("meta"), value], {}),
            ([query, key, value, kit.chance(70, 70)], {"is_causal": True}),
            ([query, key, value, kit.chance(70, 69)], {}),
            ([query, key, value, kit.chance(70)], {}),
            ([query, key, value, kit.chance(3, 2, 4, 70, 70)], {}),
            ([query, key, value, kit.chance(70, 70).long()], {}),
            ([query, key, value, kit.chance(70, 70).double()], {}),
            ([query, key, value, kit.chance(70, 70).to_sparse()], {}),
            ([query, key, value], {"dropout_p": 2.0}),
            ([query, key, value], {"scale": "1"}),
            ([query[:0], key[:0], value[:0]], {}),
            ([query[:, :, :0], key, value], {}),
        ]
        assert_same(kit, lambda: [kit.outcome(lambda it=it: kit.attention(*it[0], **it[1])) for it in calls])
        with kit.only("FLASH_ATTENTION"):
            refusal = assert_same(kit, lambda: kit.outcome(lambda: kit.attention(query[None], key[None], value[None])))
        assert "No available kernel" in refusal[1] or "No viable backend" in refusal[1]


def test_the_random_state_is_stocks(job):
    @job
    def _(torch, kit):
        def draws():
            kit.results(kit.attention, kit.inputs(dtype=torch.float16))
            dropped = kit.attention(*kit.inputs(), dropout_p=0.5)
            return [dropped, torch.rand(4), torch.rand(4, device=DEVICE)]

        kit.assert_like_stock(draws)


def test_autograd_may_be_switched_between_and_around_the_passes(job):
    @job
    def _(torch, kit):
        def frozen_in_between():
            tensors = kit.inputs()
            loss = kit.attention(*tensors).square().sum()
            tensors[0].requires_grad_(False)
            loss.backward()
            return [tensor.grad for tensor in tensors[1:]]

        def backward_in_inference_mode():
            tensors = kit.inputs()
            loss = kit.attention(*tensors).square().sum()
            with torch.inference_mode():
                return list(torch.autograd.grad(loss, tensors))

        def learnt_queries_in_inference_mode():
            query = kit.inputs()[0]
            with torch.inference_mode(), torch.enable_grad():
                return [kit.attention(query, *kit.inputs(trains=False)[1:])]

        for compute in (frozen_in_between, backward_in_inference_mode, learnt_queries_in_inference_mode):
            kit.assert_like_stock(compute, 1e-5)


def test_double_backward_and_batched_gradients(job):
    @job
    def _(torch, kit):
        def penalty():
            query, key, _ = kit.inputs()
            output = kit.attention(query, key, key, kit.chance(70, 70))
            first = torch.autograd.grad(output.square().sum(), [query, key], create_graph=True)
            try:
                return [*first, *torch.autograd.grad(sum(it.square().sum() for it in first), [query, key])]
            except RuntimeError as error:
                assert "is not implemented" in str(error) and torch.backends.cuda.flash_sdp_enabled()
                return list(first)

        def batched():
            tensors = kit.inputs()
            output, upstream = kit.attention(*tensors, is_causal=True), kit.random(3, 2, 4, 70, 8, trains=False)
            legacy = torch.autograd.grad(output, tensors, upstream, retain_graph=True, is_grads_batched=True)
            return [*legacy, *torch.vmap(lambda one: torch.autograd.grad(output, tensors, one))(upstream)]

        for compute in (penalty, batched):
            kit.assert_like_stock(compute, 1e-5)


def test_torch_func_and_forward_ad(job):
    @job
    def _(torch, kit):
        from torch.autograd import forward_ad

        query, key, value = kit.inputs(trains=False)

        def attend(query):
            return kit.attention(query, key, value, is_causal=True)

        def loss(query):
            return attend(query).square().sum()

        def dual():
            with forward_ad.dual_level():
                return forward_ad.unpack_dual(attend(forward_ad.make_dual(query, key))).tangent

        computations = [
            lambda: torch.vmap(attend)(torch.stack([query, key])),
            lambda: torch.func.grad(loss)(query),
            lambda: torch.vmap(torch.func.grad(loss))(torch.stack([query, key])),
            lambda: torch.func.grad(lambda factor: (attend(query) * factor).sum())(query),
            lambda: torch.func.jacrev(lambda factor: attend(query * factor).sum((0, 2, 3)))(query[0, 0, 0, 0]),
            lambda: torch.func.jvp(attend, (query,), (key,))[1],
            lambda: torch.func.hessian(lambda factor: loss(query * factor))(query[0, 0, 0, 0]),
            dual,
        ]
        with kit.in_blocks(False), kit.watching_checks() as checks:
            for compute in computations:
                if isinstance(assert_same(kit, lambda compute=compute: kit.outcome(compute)), torch.Size):
                    kit.assert_like_stock(lambda compute=compute: [compute()], 1e-6)
        assert not checks.called
        # This one unwraps its tensors, and then makes an ordinary call.
        kit.assert_like_stock(lambda: [torch.func.functionalize(attend)(query)], 1e-5)


def test_torch_compile_builds_stocks_graphs(job):
    @job
    def _(torch, kit):
        from torch._dynamo.backends.common import aot_autograd

        def graphs(mode, dynamic):
            seen = []

            def record(module, _):
                seen.append(operators_in(module.graph))
                return module.forward

            torch._dynamo.reset()
            compiled = torch.compile(
                kit.CausalModel(), backend=aot_autograd(fw_compiler=record), fullgraph=True, dynamic=dynamic
            )
            with mode(), kit.in_blocks(False):
                kit.results(compiled, kit.inputs(trains=mode is torch.enable_grad))
            return seen

        for mode, dynamic in [(torch.enable_grad, False), (torch.inference_mode, True)]:
            assert assert_same(kit, lambda mode=mode, dynamic=dynamic: graphs(mode, dynamic))


def test_dynamo_takes_up_no_frame_of_ours_between_its_graphs(job):
    @job
    def _(torch, kit):
        graphs = []

        def backend(module, _):
            graphs.append(operators_in(module.graph))
            return module.forward

        @torch.compiler.disable(recursive=False)
        def eager_part(*tensors):
            output = kit.attention(*tensors)
            return [output, *torch.autograd.grad(output, tensors, output)]

        def step():
            torch._dynamo.reset(), graphs.clear()
            torch.compile(lambda query, key, value: eager_part(query * 2, key, value), backend=backend)(*kit.inputs())
            return list(graphs)

        assert len(assert_same(kit, step)) == 1


def test_compiled_autograd_after_an_eager_forward_pass(job):
    @job
    def _(torch, kit):
        from torch._dynamo import compiled_autograd

        def gradients():
            tensors = kit.inputs(batch=1, heads=1, queries=40)
            output = kit.attention(*tensors, is_causal=True)
            with compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
                output.square().sum().backward()
            return [tensor.grad for tensor in tensors]

        if hasattr(compiled_autograd, "_enable"):  # From torch 2.6 on.
            kit.assert_like_stock(gradients, 1e-5)


@needs_gpu
def test_inductor_and_graph_capture(job):
    @job
    def _(torch, kit):
        model = kit.CausalModel()
        kit.assert_like_stock(lambda: kit.results(torch.compile(model, fullgraph=True), kit.inputs()), 1e-6)

        def replayed():
            static, graph, stream = kit.inputs(dtype=torch.float16), torch.cuda.CUDAGraph(), torch.cuda.Stream()

            def step():
                output = model(*static)
                return [output, *torch.autograd.grad(output.square().sum(), static)]

            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step()
            with torch.cuda.graph(graph, stream=stream):
                found = step()
            static[0].detach().copy_(kit.inputs()[0])
            graph.replay()
            return [it.clone() for it in found]

        kit.assert_like_stock(replayed, 2e-3)


def test_export_and_its_decompositions(job):
    @job
    def _(torch, kit):
        def exported(mode):
            with mode():
                program = torch.export.export(kit.CausalModel(), tuple(kit.inputs(trains=False)))
                return [operators_in(it.graph) for it in (program, program.run_decompositions())]

        for mode in (torch.enable_grad, torch.inference_mode):
            whole, decomposed = assert_same(kit, lambda mode=mode: exported(mode))
            assert whole != decomposed


def test_torchscript(job):
    @job
    def _(torch, kit):
        if torch.__version__ >= "2.16" and not hasattr(torch.jit, "script"):
            return
        layer = torch.nn.MultiheadAttention(8, 1, batch_first=True).to(DEVICE)
        scripted, tensors = torch.jit.script(layer), kit.inputs()
        kit.assert_like_stock(lambda: [scripted(*(it[0] for it in tensors), need_weights=False)[0]], 1e-5)
        kit.assert_like_stock(lambda: kit.results(torch.jit.script(kit.CausalModel()), tensors), 1e-5)

        def traced():
            module, file = torch.jit.trace(kit.CausalModel(), tuple(tensors)), io.BytesIO()
            torch.jit.save(module, file)
            loaded = torch.jit.load(io.BytesIO(file.getvalue()))
            kit.assert_close([loaded(*(other := kit.inputs(queries=90)))], [kit.CausalModel()(*other)], 1e-5)
            return [node.kind() for node in module.graph.nodes()]

        assert "aten::scaled_dot_product_attention" in assert_same(kit, traced)


def test_fx(job):
    @job
    def _(torch, kit):
        from torch.fx.experimental.proxy_tensor import make_fx

        tensors = kit.inputs()
        assert_same(kit, lambda: operators_in(torch.fx.symbolic_trace(kit.CausalModel()).graph))
        for options in ({"tracing_mode": "real"}, {"tracing_mode": "symbolic"}, {"pre_dispatch": True}):
            assert_same(
                kit, lambda options=options: operators_in(make_fx(kit.CausalModel(), **options)(*tensors).graph)
            )


def test_subclasses_and_nested_fake_and_meta_tensors(job):
    @job
    def _(torch, kit):
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.testing._internal.two_tensor import TwoTensor

        class Tagged(torch.Tensor):
            pass

        def nested(layout):
            rows = [kit.random(length, 4, 8, trains=False) for length in (60, 70)]
            tensor = torch.nested.nested_tensor(rows, layout=layout).transpose(1, 2)
            tensor = tensor.contiguous() if layout is torch.strided else tensor
            return list(kit.attention(tensor, tensor, tensor).unbind())

        def pairs():
            output = kit.attention(*(TwoTensor(it, it + 1) for it in kit.inputs(trains=False)))
            return [output.a, output.b]

        def fake():
            with FakeTensorMode():
                output = kit.attention(*(torch.empty(2, 4, 70, 8, device=DEVICE) for _ in range(3)))
                return type(output), output.shape, output.stride()

        with kit.in_blocks(False):
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    kit.assert_like_stock(lambda: nested(torch.strided))
                    assert type(kit.attention(*(it.as_subclass(Tagged) for it in kit.inputs()))) is Tagged
                    assert kit.attention(*(it.to("meta") for it in kit.inputs())).is_meta
                    assert_same(kit, fake)
            kit.assert_like_stock(lambda: nested(torch.jagged))
            kit.assert_like_stock(pairs)


def test_dtensor(radeon):
    @radeon
    def _(torch, kit):
        from torch.distributed.tensor import DeviceMesh, DTensor, Shard

        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        mesh = DeviceMesh(DEVICE, [0])

        def sharded(*tensors):
            return kit.attention(*(DTensor.from_local(it, mesh, [Shard(0)]) for it in tensors)).to_local()

        if DEVICE == "cuda":  # DTensor has no rule for the CPU's fused kernel.
            kit.assert_like_stock(lambda: [sharded(*kit.inputs())])
        kit.as_without_fused_kernels()
        with kit.in_blocks(False):
            if torch.__version__ < "2.6":  # Stock raises there.
                assert_same(kit, lambda: kit.outcome(lambda: sharded(*kit.inputs())))
            else:
                kit.assert_like_stock(lambda: kit.results(sharded, kit.inputs()))


def test_a_function_mode_sees_the_one_call_that_it_sees_on_stock(job):
    @job
    def _(torch, kit):
        def seen():
            functions, tensors = [], kit.inputs()

            class Mode(torch.overrides.TorchFunctionMode):
                def __torch_function__(self, function, types, args=(), kwargs=None):
                    functions.append(function)
                    return function(*args, **kwargs or {})

            with Mode():
                kit.attention(*tensors)
            return functions

        assert assert_same(kit, seen) == [torch.nn.functional.scaled_dot_product_attention]


def test_another_packages_kernel_wins(radeon):
    @radeon
    def _(torch, kit):
        kit.as_without_fused_kernels()
        for key, mode in itertools.product(("", "Autograd"), (torch.no_grad, torch.inference_mode)):
            if not (key and mode is torch.inference_mode):
                with torch.library._scoped_library("aten", "IMPL") as library, mode():
                    library.impl(
                        "scaled_dot_product_attention", lambda query, *_, **__: query * 0, key + DEVICE.upper()
                    )
                    assert not kit.attention(*kit.inputs(trains=False)).any()


def test_revert_takes_each_patch_out_and_the_last_leaves_the_dispatcher_as_it_was(radeon):
    @radeon
    def _(torch, kit):
        def is_registered():
            return "BackendSelect" in torch._C._dispatch_dump("aten::scaled_dot_product_attention")

        kit.as_without_fused_kernels()
        pending = kit.attention(*kit.inputs())
        hf_rocm_patches.revert("attention-blocks")
        with kit.in_blocks(False):
            kit.attention(*kit.inputs())
        assert is_registered()
        hf_rocm_patches.revert("attention-check")
        assert not is_registered()
        pending.sum().backward()
        for _ in range(2):
            assert hf_rocm_patches.apply("attention-blocks")[0].state == "active"
        with kit.in_blocks():
            kit.attention(*kit.inputs())


def test_each_gpu_is_judged_by_its_own_architecture(radeon):
    @radeon
    def _(torch, kit):
        from hf_rocm_patches.hardware import ARCHITECTURES
        from hf_rocm_patches.patches.torch._attention import dispatch

        kit.as_if_tiny_calls_were_large()
        blocks_and_check = {"gfx1010": (1, 1), "gfx1201": (1, 1), "gfx906": (1, 0), "gfx908": (1, 0)}
        for name in (*blocks_and_check, "gfx90a", "gfx942", "gfx950", "gfx1250", "gfx1300"):
            dispatch.architecture_of = lambda _, name=name: ARCHITECTURES.get(name)
            dispatch._refresh()
            has_blocks, has_check = blocks_and_check.get(name, (0, 0))
            with kit.only("MATH"), kit.in_blocks(has_blocks):
                kit.attention(*kit.inputs())
            with kit.watching_checks() as checks:
                kit.attention(*kit.inputs())
            assert checks.call_count == has_check


@pytest.mark.parametrize(
    ("gpus", "is_rocm", "is_registered"),
    [(["gfx942"], True, False), (["gfx1100"], False, False), (["gfx942", "gfx1030"], True, True), (None, True, True)],
)
def test_the_dispatcher_is_touched_only_where_a_radeon_may_be(rocm_torch, tmp_path, gpus, is_rocm, is_registered):
    if gpus:
        write_machine(tmp_path, gpus, ["0"])
    code = f"""
        import sys

        asked = []
        sys.setprofile(lambda frame, *_: frame.f_code.co_name == "device_architecture" and asked.append(frame))
        import torch

        with torch.inference_mode():
            torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 4, 8))
        assert ("BackendSelect" in torch._C._dispatch_dump("aten::scaled_dot_product_attention")) == {is_registered}
        assert not asked and not torch.cuda.is_initialized() and "torch._dynamo" not in sys.modules
    """
    assert run_python(code, path=[rocm_torch] if is_rocm else [], HF_ROCM_PATCHES_SYSROOT=tmp_path).stderr == ""
