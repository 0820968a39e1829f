"""What the attention tests do inside a job. Importing this imports torch."""

import contextlib
import logging
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import hf_rocm_patches
from hf_rocm_patches.patches.torch._attention import blocks, mixed_products, tiling
from hf_rocm_patches.patches.torch.attention_blocks import large_calls
from hf_rocm_patches.patches.torch.attention_check import trust
from tests.support.radeon import DEVICE

__all__ = ["mixed_products"]

PATCHES = ("attention-blocks", "attention-check")
attention = torch.nn.functional.scaled_dot_product_attention
# The largest error against float64, as a share of the largest value. In 16 bits, one rounding of the result.
ROUNDING = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 6e-4, torch.bfloat16: 5e-3}
FUSED = ["FLASH_ATTENTION", *(["EFFICIENT_ATTENTION", "CUDNN_ATTENTION"] if DEVICE == "cuda" else [])]
said = []


class _Listener(logging.Handler):
    def emit(self, record):
        said.append(record.getMessage())


logging.getLogger("hf_rocm_patches").addHandler(_Listener(logging.WARNING))


class CausalModel(torch.nn.Module):
    def forward(self, query, key, value):
        return torch.nn.functional.scaled_dot_product_attention(query * 2, key, value, is_causal=True) + 1


def only(backend):
    return sdpa_kernel(getattr(SDPBackend, backend))


def as_if_tiny_calls_were_large():
    large_calls.LARGE = large_calls.LARGE_ON_ANY_GPU = 1000
    tiling.BYTES_PER_BLOCK, tiling.CAUSAL_ROWS = 10_000, 16


def as_without_fused_kernels(*, tiny_blocks=True):
    """From here on the math back end is the only one, and tiny calls count as large and span several blocks."""
    for backend in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{backend}_sdp")(False)
    if tiny_blocks:
        as_if_tiny_calls_were_large()


@contextlib.contextmanager
def stock():
    hf_rocm_patches.revert(*PATCHES)
    try:
        yield
    finally:
        hf_rocm_patches.apply(*PATCHES)


@contextlib.contextmanager
def in_blocks(expected=True):
    """Asserts whether the blocks answered any call inside."""
    with mock.patch.object(blocks, "attend", wraps=blocks.attend) as attend:
        yield
    assert attend.called == expected


def watching_checks():
    return mock.patch.object(trust, "_verdict", wraps=trust._verdict)


def forget_verdicts():
    trust._kinds.clear(), trust._warned_of.clear(), said.clear()


def random(*shape, dtype=torch.float32, trains=True):
    return torch.randn(shape).to(DEVICE, dtype).requires_grad_(trains)


def inputs(batch=2, heads=4, key_heads=None, queries=70, keys=None, size=8, value_size=None, **options):
    key_shape = (batch, key_heads or heads, keys or queries)
    shapes = [(batch, heads, queries, size), (*key_shape, size), (*key_shape, value_size or size)]
    return [random(*shape, **options) for shape in shapes]


def chance(*shape):
    """A boolean mask in which every row keeps its first key."""
    return (torch.rand(shape) < 0.7).index_fill(-1, torch.tensor(0), True).to(DEVICE)


def results(function, tensors, **options):
    """The output, then the gradients of those tensors that need one."""
    output = function(*tensors, **options)
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output)
    return [output, *(torch.autograd.grad(output, wanted, upstream) if wanted else ())]


def exact(function, tensors, **options):
    wide = [it.detach().double().requires_grad_(it.requires_grad) if it.is_floating_point() else it for it in tensors]
    with stock(), only("MATH"):
        return results(function, wide, **options)


def assert_close(found, expected, tolerance):
    for number, (ours, right) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == right.shape
        error = (ours.double() - right.double()).abs().max() / right.abs().max().clamp(min=1e-30)
        assert error <= tolerance, f"result {number} is off by {error:.2g}"


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def assert_like_stock(compute, tolerance=0):
    """`compute` returns a list of tensors, and starts from the same random state each time."""
    torch.manual_seed(0)
    with stock():
        expected = compute()
    torch.manual_seed(0)
    found = compute()
    assert [it.dtype for it in found] == [it.dtype for it in expected]
    assert_close(found, expected, tolerance) if tolerance else assert_identical(found, expected)


def outcome(compute):
    try:
        return compute().shape
    except Exception as error:  # noqa: BLE001 - the result
        return type(error), str(error)


def checkpointed(function, how):
    def saving(policy):
        return {"context_fn": lambda: create_selective_checkpoint_contexts(policy)}

    def products(_, operator, *__, **___):
        is_costly = any(word in str(operator) for word in ("mm", "scaled_dot_product"))
        return CheckpointPolicy.MUST_SAVE if is_costly else CheckpointPolicy.PREFER_RECOMPUTE

    options = {
        "reentrant": {"use_reentrant": True},
        "non-reentrant": {},
        "saving products": saving(products),
        "saving all": saving(lambda *_, **__: CheckpointPolicy.MUST_SAVE),
    }
    return (
        function
        if how == "none"
        else lambda *args: checkpoint(function, *args, **{"use_reentrant": False} | options[how])
    )


def train_a_stack(how, layers=3, dtype=torch.float32, size=8):
    """One step of layers with two attention calls each. Returns the output and the gradients."""
    hidden, weights = random(2, 4, 70, size, dtype=dtype), random(layers, size, size, dtype=dtype)

    def layer(hidden, weight):
        hidden = hidden + attention(hidden @ weight / size, hidden, hidden, is_causal=True)
        return (hidden + attention(hidden, hidden @ weight / size, hidden, is_causal=True)).tanh()

    output = hidden
    for weight in weights:
        output = checkpointed(layer, how)(output, weight)
    output.square().sum().backward()
    return [output, hidden.grad, weights.grad]


def train_models(dtype, steps=2):
    """Real architectures from transformers, with and without padding. Returns their outputs and gradients."""
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    decoder = sizes | {"vocab_size": 64, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.15}
    configs = [
        transformers.LlamaConfig(**decoder),
        transformers.Gemma3TextConfig(**decoder, sliding_window=16),
        transformers.BertConfig(**sizes, vocab_size=64, attention_probs_dropout_prob=0.0, initializer_range=0.15),
    ]
    found = []
    for config in configs:
        model = transformers.AutoModel.from_config(config, attn_implementation="sdpa").to(DEVICE, dtype).train()
        model.gradient_checkpointing_enable()
        for padding in (0, 9) * steps:
            tokens, seen = torch.randint(1, 64, (2, 70)).to(DEVICE), torch.ones(2, 70, device=DEVICE)
            seen[1, :padding] = 0
            hidden = model(tokens, attention_mask=seen).last_hidden_state[:, padding:]
            (hidden * random(*hidden.shape, dtype=dtype, trains=False)).sum().backward()
        found += [hidden, torch.cat([it.grad.flatten() for it in model.parameters() if it.grad is not None])]
    return found
