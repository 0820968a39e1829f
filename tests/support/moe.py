"""Simulated machines for the tests of the mixture-of-experts patches."""

from tests.support.interpreters import interpreter

OLD_TORCH = ("2.9.1+rocm6.4", None, "gfx1100")
HEALTHY = ("2.10.0+rocm7.12.0", "7.12.0", "gfx1201")
BANDWIDTH = {"memory_clock_rate": 1_250_000, "memory_bus_width": 256, "is_integrated": 0}
# torch's version, torch.version.rocm and the GPU; and whether grouped_mm is broken there.
BUILDS = [
    (OLD_TORCH, True),
    (("2.9.0+rocmsdk20251116", None, "gfx1151"), True),
    (("2.8.0+rocm7.1.0.lw.git7a520360", None, "gfx942"), True),
    (("2.9.1+rocm6.4", None, "gfx1300"), True),
    (("2.9.1+rocm7.1.1.lw.git351ff442", None, "gfx942"), True),
    (("2.9.1+rocm7.2.0.lw.git7e1940d4", None, "gfx942"), False),
    (("2.9.1+rocm7.2.0.lw.git7e1940d4", None, "gfx1201"), False),
    (("2.10.0.dev20251112+rocm7.1", None, "gfx1200"), False),
    (("2.10.0a0+git449b176", None, "gfx1201"), False),
    (HEALTHY, False),
    (("2.11.0+rocm7.2", "7.2.0", "gfx1200"), False),
    (("2.13.0+rocm10.0", "10.0.0", "gfx1100"), False),
]


def on_rocm(release):
    return interpreter(f"transformers=={release}", preload=(f"{__name__}:preload",))


def preload():
    from hf_rocm_patches.testing.simulation import fake_rocm_build

    fake_rocm_build()
    import torch._dynamo.backends.debugging
    import torch._functorch.aot_autograd  # noqa: F401
    from transformers import Qwen3MoeForCausalLM  # noqa: F401


def fake_machine(version, rocm, gpu, **properties):
    from hf_rocm_patches.testing.simulation import fake_gpu, fake_rocm_build

    fake_rocm_build(version=version, rocm=rocm)
    fake_gpu(gpu, **properties)


def fake_machine_for_compiling(*build, **properties):
    """A machine whose CPU is taken for the GPU. The compiler would believe weights that pretend, and look for CUDA."""
    import torch
    from transformers.integrations import moe

    from hf_rocm_patches.patches._compiling import compile_time_constant
    from hf_rocm_patches.patches.transformers import moe_grouped_mm

    is_available = torch.cuda.is_available
    fake_machine(*build, **properties)
    answer = moe_grouped_mm.needs_fallback(torch.device("cuda", 0))
    moe_grouped_mm.needs_fallback = compile_time_constant(lambda _: answer)
    moe.get_device_type = lambda _: "rocm"
    torch.cuda.is_available = is_available


def take_real_gpu_for(version, rocm):
    """Only the patch sees this build: the compiler would write HIP code for it."""
    import torch

    import hf_rocm_patches
    from hf_rocm_patches.hardware import torch_build
    from hf_rocm_patches.patches.transformers import moe_grouped_mm
    from hf_rocm_patches.testing.simulation import fake_rocm_build, simulated

    real = dict(vars(torch.version))
    fake_rocm_build(version=version, rocm=rocm)
    hf_rocm_patches.apply("moe-grouped-mm")
    build = torch_build()
    moe_grouped_mm.torch_build = lambda: build
    vars(torch.version).update(real)
    simulated.clear()


def compiled(module, operators, **options):
    """`module` as one graph with a traced backward. The names of its operators are added to the set `operators`."""
    import torch

    def backend(graph, inputs):
        operators.update(str(node.target) for node in graph.graph.nodes)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(module, fullgraph=True, backend=backend, **options)


def experts_of(model):
    """A model's first experts, and arguments for them."""
    experts = model.model.layers[0].mlp.experts
    return experts, routed_tokens(experts)


def routed_tokens(experts, count=5):
    """Hidden states, the two experts of each, and their weights. Expert 1 gets no token."""
    import torch

    torch.manual_seed(1)
    width = experts.down_proj.shape[2 if experts.is_transposed else 1]
    chosen = torch.tensor([[0, 2], [3, 0], [2, 3]])[torch.arange(count) % 3]
    return torch.randn(count, width, requires_grad=True), chosen, torch.rand(count, 2, requires_grad=True)


def output_and_gradients(experts, arguments):
    import torch

    output = experts(*arguments)
    inputs = [arguments[0], arguments[2], *experts.parameters()]
    gradients = torch.autograd.grad(output.float().square().sum(), inputs, materialize_grads=True)
    return [tensor.float() for tensor in (output, *gradients)]


def assert_near(actual, expected, tolerance):
    """Each tensor's error against its own size, which suits bfloat16 better than a tolerance for each element."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()
