"""One back end of torch's attention, on each kind of call for which some build is reported wrong."""

import re
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from hf_rocm_patches.doctor.probes.comparison import compare_both_ways
from hf_rocm_patches.doctor.probes.results import Unsupported, Wrong

_BACKENDS = {"math": "MATH", "flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION"}


class _Kind(NamedTuple):
    name: str
    size: int = 64
    queries: int = 128
    keys: int = 128
    key_heads: int = 4
    is_causal: bool = False
    mask: str | None = None
    has_strided_values: bool = False
    dtypes: tuple[Any, ...] = (torch.float16, torch.bfloat16)
    repeats: int = 1


_HEADS = 4
_KINDS = (
    _Kind("causal", is_causal=True),
    _Kind("unequal lengths", size=72, queries=200, keys=77),
    _Kind("one query", size=128, queries=1, keys=300),
    # Reported in half of the calls.
    _Kind("causal, heads of 80", size=80, queries=256, keys=32, is_causal=True, dtypes=(torch.float32,), repeats=10),
    *(_Kind(f"heads of {size}", size=size, queries=64, keys=64) for size in (256, 384, 512)),
    _Kind("a boolean mask", queries=75, keys=75, mask="boolean"),
    _Kind("an additive mask", size=128, queries=7, keys=7, mask="additive"),
    _Kind("strided values", size=128, queries=62, keys=62, has_strided_values=True),
    _Kind("grouped heads", key_heads=2, is_causal=True),
    _Kind("grouped heads with a bias", key_heads=2, mask="bias"),
)


def attention(device: str, backend: str) -> None:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On busy cores, threads would spend these many small references waiting for each other.
    try:
        with sdpa_kernel(getattr(SDPBackend, _BACKENDS[backend])):
            ran = [_compare(kind, device, dtype) for kind in _KINDS for dtype in kind.dtypes * kind.repeats]
    finally:
        torch.set_num_threads(threads)
    if not any(ran):
        raise Unsupported("torch does not offer this back end here")


def _compare(kind: _Kind, device: str, dtype: Any) -> bool:
    """False where the back end does not take such calls."""
    is_grouped = kind.key_heads != _HEADS
    if is_grouped and "enable_gqa" not in str(torch.ops.aten.scaled_dot_product_attention.default._schema):
        return False  # Before torch 2.5.
    hidden = torch.ones(kind.queries, kind.keys, dtype=torch.bool).triu(1) & kind.is_causal
    if kind.mask in ("boolean", "additive"):
        hidden = (torch.rand(2, 1, kind.queries, kind.keys) < 0.3).index_fill(-1, torch.tensor(0), False)
    shapes = [(2, _HEADS, kind.queries, kind.size), *[(2, kind.key_heads, kind.keys, kind.size)] * 2]
    shapes += [(2, _HEADS, kind.queries, kind.keys)] if kind.mask == "bias" else []

    def attend(query: Any, key: Any, value: Any, mask: Any = None) -> Any:
        if kind.mask == "boolean":
            mask = ~hidden.to(device)
        elif kind.mask == "additive":
            mask = query.new_zeros(hidden.shape).masked_fill(hidden.to(device), torch.finfo(dtype).min)
        if kind.has_strided_values:
            value = value.transpose(1, 2).contiguous().transpose(1, 2)
        options = {"is_causal": kind.is_causal} | ({"enable_gqa": True} if is_grouped else {})
        # A kernel that fails to launch leaves its error to the next operation, which must not be another probe's.
        return functional.scaled_dot_product_attention(query, key, value, mask, **options) * 1

    def reference(query: Any, key: Any, value: Any, bias: Any = 0) -> Any:
        key, value = (it.repeat_interleave(_HEADS // kind.key_heads, 1) for it in (key, value))
        scores = torch.einsum("bhqd,bhkd->bhqk", query, key) / kind.size**0.5 + bias
        return torch.einsum("bhqk,bhkd->bhqd", scores.masked_fill(hidden, -torch.inf).softmax(-1), value)

    try:
        compare_both_ways(attend, reference, [torch.randn(shape) for shape in shapes], device, dtype)
    except Wrong as error:
        raise Wrong(f"{kind.name}: {error}") from error
    except RuntimeError as error:
        if not re.search("No available kernel|No viable backend", str(error)):
            raise
        return False
    return True
