"""What each probe computes. A workload returns if all is well, and otherwise raises."""

import copy
import functools
import importlib.util
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from hf_rocm_patches.doctor.probes.attention import attention
from hf_rocm_patches.doctor.probes.comparison import TOLERANCES, compare, compare_both_ways
from hf_rocm_patches.doctor.probes.results import ALL_REDUCE, Unsupported, Wrong
from hf_rocm_patches.hardware import Fp8, device_architecture

_DTYPES = {"fp64": torch.float64, "fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# torch's own words for what it does not offer here, by kind of probe.
_REFUSALS = {
    "matmul": r"not implemented for '|_scaled_mm is only supported|Float8_\w+ is only supported",
    "convolution": r"not implemented for '",
    "compile": r"Cannot find a working triton|too old to be supported by the triton|Failed to find C compiler"
    r"|No working C\+\+ compiler|Compiler: \S+ is not found|(torch\.compile|Dynamo) is not supported on",
}


def run_workload(name: str, job: Mapping[str, Any]) -> None:
    torch.manual_seed(0)
    device = job["device"]
    kind, _, variant = name.partition("-")
    try:
        if name == ALL_REDUCE:
            _all_reduce(device, job["rank"], job["ranks"])
        else:
            _WORKLOADS[kind](device, *filter(None, [variant]))
    except RuntimeError as error:
        if kind in _REFUSALS and (refusal := re.search(rf".*(?:{_REFUSALS[kind]}).*", str(error))):
            raise Unsupported(refusal[0]) from error
        raise
    if device != "cpu":
        torch.cuda.synchronize()  # A kernel's fault belongs to this probe, not to the next.


def _allocation(device: str) -> None:
    """Blocks come and go beside one that stays, which a faulty allocator overwrites."""
    pattern = torch.arange(1 << 20, dtype=torch.float32)
    kept = pattern.to(device, copy=True)
    for mebibytes in (1, 64, 3, 128, 17):
        block = torch.ones(mebibytes << 18, device=device).mul_(mebibytes)
        if not block.cpu().eq(mebibytes).all():
            raise Wrong(f"a block of {mebibytes} MiB does not hold what was written to it")
        del block
        torch.cuda.empty_cache()
    compare("a tensor that was copied to the device and back", kept, pattern, 0)


def _matmul(device: str, dtype: str) -> None:
    if dtype == "fp8":
        _matmul_fp8(device)
        return

    def products(batch: Any, matrix: Any, weight: Any, bias: Any) -> Any:
        # torch may send a plain product, a batched one and one with a bias to different libraries.
        return functional.linear(torch.matmul(batch, matrix) @ batch.mT / 256, weight, bias)

    def reference(batch: Any, matrix: Any, weight: Any, bias: Any) -> Any:
        return torch.einsum("bik,kl,bjl,oj->bio", batch, matrix, batch, weight) / 256 + bias

    inputs = [torch.randn(shape) for shape in ((2, 128, 256), (256, 256), (192, 128), (192,))]
    compare_both_ways(products, reference, inputs, device, _DTYPES[dtype])


def _matmul_fp8(device: str) -> None:
    dtype = torch.float8_e4m3fn
    if device != "cpu" and torch.version.hip:
        architecture = device_architecture(device)
        if architecture is None or architecture.fp8 is None:
            raise Unsupported("this GPU is not known to have FP8")
        dtype = torch.float8_e4m3fnuz if architecture.fp8 is Fp8.FNUZ else dtype
    left, right = torch.randn(64, 128).to(dtype), torch.randn(96, 128).to(dtype)
    one = torch.ones((), device=device)
    product = torch._scaled_mm(left.to(device), right.to(device).T, one, one, out_dtype=torch.bfloat16)
    compare("the output", product, left.double() @ right.double().T, TOLERANCES[torch.bfloat16])


def _convolution(device: str, dimensions: str) -> None:
    if dimensions == "2d":
        convolve = functools.partial(functional.conv2d, padding=1)
        shapes, dtypes = [(2, 16, 32, 32), (32, 16, 3, 3), (32,)], [torch.float32, torch.float16]
    else:  # A video model's patch embedding, whose stride is its kernel.
        convolve = functools.partial(functional.conv3d, stride=(2, 14, 14))
        shapes, dtypes = [(2, 3, 4, 28, 28), (32, 3, 2, 14, 14), (32,)], [torch.float32]
    for dtype in dtypes:
        compare_both_ways(convolve, convolve, [torch.randn(shape) for shape in shapes], device, dtype)


def _bitsandbytes(device: str, bits: str) -> None:
    if importlib.util.find_spec("bitsandbytes") is None:
        raise Unsupported("bitsandbytes is not installed")
    from bitsandbytes import nn

    def signs(*shape: int) -> Any:
        return torch.randint(-1, 2, shape).half()  # Both formats hold -1, 0 and 1 exactly.

    weight = signs(128, 256)
    if bits == "4bit":
        layer = nn.Linear4bit(256, 128, bias=False, compute_dtype=torch.float16, quant_type="nf4")
    else:
        layer = nn.Linear8bitLt(256, 128, bias=False, has_fp16_weights=False)
    layer.weight.data = weight.clone()
    layer = layer.to(device)  # This quantizes it.

    def reference(rows: Any) -> Any:
        return torch.einsum("ri,oi->ro", rows, weight.double())

    compare_both_ways(layer, reference, [signs(32, 256)], device, torch.float16)
    with torch.no_grad():  # Generation's single row has kernels of its own.
        row = signs(1, 256)
        compare("the output for one row", layer(row.to(device)), reference(row.double()), TOLERANCES[torch.float16])


def _compile(device: str) -> None:
    def function(rows: Any) -> tuple[Any, bool]:
        return functional.silu(rows) * rows.square().mean(-1, keepdim=True).rsqrt(), torch.compiler.is_compiling()

    rows = torch.randn(64, 256)
    output, compiled = torch.compile(function)(rows.to(device))
    if not compiled:
        raise Unsupported("torch.compile is switched off")
    compare("the output", output, function(rows.double())[0], TOLERANCES[torch.float32])


def _training(device: str) -> None:
    """Three steps of a small transformer in mixed precision, against the same steps in fp32 on the CPU."""
    layer = torch.nn.TransformerEncoderLayer(128, 2, 256, dropout=0.0, activation="gelu", batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(64, 128), layer, torch.nn.Linear(128, 64))
    tokens = torch.randint(64, (4, 32))

    def train(where: str, mixed: bool) -> tuple[Any, Any]:
        trained, batch, losses = copy.deepcopy(model).to(where), tokens.to(where), []
        optimizer = torch.optim.AdamW(trained.parameters(), lr=1e-3)
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast(batch.device.type, torch.bfloat16, enabled=mixed):
                losses.append(functional.cross_entropy(trained(batch).flatten(0, 1), batch.flatten()))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses), torch.cat([parameter.grad.flatten() for parameter in trained.parameters()])

    (losses, gradient), (cpu_losses, cpu_gradient) = train(device, mixed=True), train("cpu", mixed=False)
    compare("the loss", losses, cpu_losses, 1e-2)
    compare("the last step's gradient", gradient, cpu_gradient, TOLERANCES[torch.bfloat16])


def _all_reduce(device: str, rank: int, ranks: int) -> None:
    distributed = torch.distributed
    backend = "gloo" if device == "cpu" else "nccl"
    if not distributed.is_available() or not getattr(distributed, f"is_{backend}_available")():
        raise Unsupported("this torch has no collectives")
    distributed.init_process_group(backend, store=distributed.FileStore("store", ranks), rank=rank, world_size=ranks)
    for length in (16, 1 << 22):  # Small and large messages go by different protocols.
        pattern = (torch.arange(length) % 251).float()
        total = (pattern * (rank + 1)).to(device)
        distributed.all_reduce(total)
        compare(f"the sum of {length} values", total, pattern * sum(range(1, ranks + 1)), 0)
    distributed.barrier()  # No rank may leave while another still reads its memory.


_WORKLOADS: dict[str, Callable[..., None]] = {
    "allocation": _allocation,
    "matmul": _matmul,
    "convolution": _convolution,
    "attention": attention,
    "bitsandbytes": _bitsandbytes,
    "compile": _compile,
    "training": _training,
}
