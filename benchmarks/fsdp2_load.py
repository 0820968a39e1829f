"""Time, bytes received and peak memory of several ways to load rank 0's state dict into an FSDP2 model. Linux only.

    python benchmarks/fsdp2_load.py [--case NAME ...]

The gpu cases run one NCCL rank, and need a GPU with 20 GB and 40 GB of host memory. The others run CPU ranks over gloo.
Each way starts from a model sharded on the meta device, as in `Accelerator.prepare`, so each pays for fresh memory.
docs/fsdp2.md has the figures and explains the columns.
"""

import argparse
import ctypes
import functools
import gc
import itertools
import math
import os
import re
import socket
import statistics
import struct
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import accelerate
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.fsdp import fully_shard

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate._fsdp2.reproduction import fsdp2_accelerator
from hf_rocm_patches.testing.ranks import real_gpu_count, run_ranks

MIB = 1 << 20
TCP_INFO_BYTES_RECEIVED = 128  # The offset of tcpi_bytes_received in Linux's struct tcp_info.


@dataclass(frozen=True)
class Case:
    ranks: int = 2
    words: int = 24576
    width: int = 768
    layers: int = 30
    repeats: int = 15
    source_dtype: torch.dtype = torch.bfloat16


CASES = {
    "base": Case(),
    "ten-times": Case(words=245760, layers=300, repeats=5),
    "cast": Case(source_dtype=torch.float32),
    "cast-ten-times": Case(words=245760, layers=300, repeats=3, source_dtype=torch.float32),
    "four-ranks": Case(ranks=4),
    "small-2000": Case(words=1024, width=192, layers=1000, repeats=3),
    "small-8000": Case(words=4096, width=192, layers=4000, repeats=1),
}


@dataclass(frozen=True)
class GpuCase:
    """A Llama of 8 GB in bf16, or with `expert`, 2,688 matrices of that shape."""

    expert: tuple[int, int] | None = None
    source_dtype: torch.dtype = torch.bfloat16
    transposed: bool = False
    mapped: bool = False


GPU_CASES = {
    "gpu": GpuCase(),
    "gpu-mapped": GpuCase(mapped=True),
    "gpu-cast": GpuCase(source_dtype=torch.float16),
    "gpu-transposed": GpuCase(transposed=True),
    "gpu-experts": GpuCase(expert=(768, 2048)),
    "gpu-small-experts": GpuCase(expert=(256, 512)),
}
GPU_REPEATS = 3


class Sample(NamedTuple):
    seconds: float
    received: int
    peak: int


def build(case: Case, device: str) -> torch.nn.Module:
    model = torch.nn.Module()
    options = {"dtype": torch.bfloat16, "device": "meta"}
    model.embedding = torch.nn.Embedding(case.words, case.width, **options)
    model.layers = torch.nn.Sequential(
        *(torch.nn.Linear(case.width, case.width, **options) for _ in range(case.layers))
    )
    model.head = torch.nn.Linear(case.width, case.words, bias=False, **options)
    model.to_empty(device=device)
    model.head.weight = model.embedding.weight
    return model


def ways(case: Case, checkpoint: dict[str, Any], shard_size: int) -> dict[str, Callable[[Any], object]]:
    pieces = list(torch.ones(case.ranks, shard_size, dtype=torch.uint8)) if checkpoint else None

    def raw_scatter(_: Any) -> object:
        own = torch.empty(shard_size, dtype=torch.uint8)
        dist.scatter(own, pieces, src=0)
        return own

    def scatter_each_tensor(model: torch.nn.Module) -> object:
        """Shows how much of a loader's time is the backend's cost for each message."""
        shards, works = [], []
        for name, parameter in model.named_parameters():
            shards.append(torch.empty_like(parameter.to_local(), device="cpu"))
            parts = list(checkpoint[name].chunk(case.ranks)) if checkpoint else None
            works.append(dist.scatter(shards[-1], parts, src=0, async_op=True))
        for work in works:
            work.wait()
        return shards

    found = loaders_of(accelerate.Accelerator(cpu=True), lambda: checkpoint)
    if case.source_dtype != torch.bfloat16:  # accelerate and torch need one dtype on all ranks.
        return {"fsdp2-load": found["fsdp2-load"], "raw scatter": raw_scatter}
    return found | {"raw scatter": raw_scatter, "raw, each": scatter_each_tensor}


def loaders_of(accelerator: Any, checkpoint: Callable[[], dict[str, Any]]) -> dict[str, Callable[[Any], object]]:
    loader = accelerate.utils.fsdp2_load_full_state_dict
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    return {
        "fsdp2-load": lambda model: loader(accelerator, model, checkpoint()),
        "accelerate": lambda model: loader.__wrapped__(accelerator, model, checkpoint()),
        "torch": lambda model: set_model_state_dict(model, dict(checkpoint()), options=options),
    }


def bytes_received() -> int:
    """By the kernel's count, over all this process's TCP connections."""
    total = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.is_socket():
            with socket.socket(fileno=os.dup(int(descriptor.name))) as connection:
                if connection.family != socket.AF_UNIX and connection.type == socket.SOCK_STREAM:
                    information = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                    total += struct.unpack_from("Q", information, TCP_INFO_BYTES_RECEIVED)[0]
    return total


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def measure(way: Callable[[Any], object], model: torch.nn.Module) -> Sample:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Else a way would reuse the last one's pages, which are neither new nor counted.
    Path("/proc/self/clear_refs").write_text("5")
    resident, received = memory("VmRSS"), bytes_received()
    dist.barrier()
    start = time.perf_counter()
    kept = way(model)
    dist.barrier()
    seconds = time.perf_counter() - start
    sample = Sample(seconds, bytes_received() - received, memory("VmHWM") - resident)
    del kept
    return sample


def run_case(rank: int, case: Case) -> tuple[int, dict[str, list[Sample]]]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    reference = build(case, "cpu" if rank == 0 else "meta").requires_grad_(False)
    for parameter in reference.parameters():
        parameter.uniform_()
    shard_size = sum(parameter.nbytes for parameter in reference.parameters()) // case.ranks
    checkpoint = reference.to(case.source_dtype).state_dict() if rank == 0 else {}
    mesh = dist.init_device_mesh("cpu", (case.ranks,))
    loaders = ways(case, checkpoint, shard_size)
    samples: dict[str, list[Sample]] = {name: [] for name in loaders}
    for repeat in range(case.repeats + 1):  # Interleaved, so that the machine's load falls on all alike.
        for name, way in loaders.items():
            model = fully_shard(build(case, "meta"), mesh=mesh)
            sample = measure(way, model)
            if repeat:
                samples[name].append(sample)
            elif not name.startswith("raw"):
                for key in ("head.weight", f"layers.{case.layers - 1}.bias"):
                    loaded = model.get_parameter(key).full_tensor()
                    if checkpoint and not torch.equal(loaded, checkpoint[key].bfloat16()):
                        raise RuntimeError(f"{name} loaded the wrong {key}")
    return shard_size, samples


def report(name: str) -> None:
    case = CASES[name]
    results = run_ranks(lambda rank: run_case(rank, case), case.ranks, timeout=3600)
    (shard_size, first), (_, last) = results[0], results[-1]
    seconds = {way: statistics.median(sample.seconds for sample in samples) for way, samples in first.items()}
    print(f"\n{name}: {case.ranks} ranks, {2 * case.layers + 1} tensors, {shard_size / MIB:.1f} MiB of shards a rank")
    print("way                 ms  speed-up  time/raw  bytes/shards  MiB beyond shards: rank 0, last rank")
    for way, taken in seconds.items():
        received = statistics.median(sample.received for sample in last[way]) / shard_size
        speed_up = f"{seconds['accelerate'] / taken:.2f}" if "accelerate" in seconds else "-"
        extra = [(max(sample.peak for sample in rank[way]) - shard_size) / MIB for rank in (first, last)]
        print(
            f"{way:12}{taken * 1000:10.1f}{speed_up:>10}{taken / seconds['raw scatter']:10.2f}"
            f"{received:14.3f}{extra[0]:27.1f}{extra[1]:11.1f}",
            flush=True,
        )


def build_for_gpu(case: GpuCase) -> torch.nn.Module:
    import transformers

    with torch.device("meta"):
        if case.expert is None:
            sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 65536}
            return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=16)).bfloat16()

        shape = case.expert

        def nested(count: int, *inner: int) -> torch.nn.Module:
            children = (nested(*inner) if inner else torch.nn.Linear(*shape, bias=False) for _ in range(count))
            return torch.nn.Sequential(*children)

        return nested(7, 128, 3).bfloat16()


def checkpoint_for(case: GpuCase) -> dict[str, torch.Tensor]:
    """Each tensor is another stretch of one run of random numbers, which is much faster than drawing them all."""
    shapes = {name: tensor.shape for name, tensor in build_for_gpu(case).state_dict().items()}
    values = (
        torch.rand(MIB + 1).bfloat16().to(case.source_dtype).repeat(max(map(math.prod, shapes.values())) // MIB + 2)
    )

    def tensor(start: int, shape: torch.Size) -> torch.Tensor:
        flat = values[start : start + shape.numel()].clone()
        return flat.view(shape[::-1]).t() if case.transposed else flat.view(shape)

    with ThreadPoolExecutor() as threads:
        return dict(zip(shapes, threads.map(tensor, itertools.count(), shapes.values()), strict=True))


def time_on_gpu(work: Callable[[], object]) -> float:
    gc.collect()
    torch.cuda.empty_cache()  # A job loads once, so every load pays for its GPU memory.
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def gpu_accelerator() -> Any:
    torch.set_num_threads(1)  # As under torchrun.
    accelerator = fsdp2_accelerator(cpu_ram_efficient_loading=True, auto_wrap_policy="transformer_based_wrap")
    dist.broadcast(torch.zeros(1, device="cuda"), src=0)  # NCCL starts here, in nobody's time.
    return accelerator


def link_seconds(size: int) -> float:
    pinned, target = (
        torch.ones(256 * MIB, dtype=torch.uint8).pin_memory(),
        torch.empty(256 * MIB, dtype=torch.uint8).cuda(),
    )
    return min(time_on_gpu(lambda: target.copy_(pinned)) for _ in range(5)) * size / len(pinned)


def run_gpu_case(name: str, file: Path) -> None:
    case, accelerator = GPU_CASES[name], gpu_accelerator()
    checkpoint = checkpoint_for(case)
    if case.mapped and not file.exists():
        save_file(checkpoint, file)
    loaders = loaders_of(accelerator, lambda: load_file(file) if case.mapped else checkpoint)
    if case.transposed:  # torch's loader keeps the strides, which FSDP refuses.
        del loaders["torch"]
    samples: dict[str, list[float]] = {way: [] for way in loaders}
    for _, (way, loader) in itertools.product(range(GPU_REPEATS), loaders.items()):
        model = fully_shard(build_for_gpu(case))
        samples[way].append(time_on_gpu(functools.partial(loader, model)))
        for key, loaded in list(model.state_dict().items())[::50]:
            if not torch.equal(loaded.to_local().bfloat16(), checkpoint[key].cuda().bfloat16()):
                raise RuntimeError(f"{way} loaded the wrong {key}")
    size = sum(tensor.nbytes for tensor in checkpoint.values())
    seconds = {"fsdp2-load, first": samples["fsdp2-load"][0], "the link": link_seconds(size)}
    seconds = {way: statistics.median(taken) for way, taken in samples.items()} | seconds
    print(f"\n{name}: {torch.cuda.get_device_name()}, {len(checkpoint)} tensors, {size / 1e9:.2f} GB")
    print("way                       ms  speed-up    GB/s")
    for way, taken in seconds.items():
        print(f"{way:18}{taken * 1000:10.0f}{seconds['accelerate'] / taken:10.2f}{size / taken / 1e9:8.1f}", flush=True)


def report_on_gpu(name: str, file: Path) -> None:
    """In a process of its own, so that the first load is a first one."""
    run_ranks(lambda _: run_gpu_case(name, file), 1, backend="nccl", timeout=3600)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    on_gpu = list(GPU_CASES)
    parser.add_argument(
        "--case", nargs="+", choices=[*CASES, *on_gpu], help="by default, all that this machine can run"
    )
    has_gpu = real_gpu_count() > 0
    names = parser.parse_args().case or [*CASES, *(on_gpu if has_gpu else ())]
    if not has_gpu and set(names) & set(on_gpu):
        parser.error("the gpu cases need a GPU")
    warnings.simplefilter("ignore", UserWarning)  # torch's loader would bury the table under them.
    [status] = [status for status in hf_rocm_patches.apply("fsdp2-load") if status.id == "fsdp2-load"]
    if status.state != "active":
        raise SystemExit(f"fsdp2-load is {status.state}: {status.reason}")
    print(f"torch {torch.__version__}, accelerate {accelerate.__version__}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            if name in CASES:
                report(name)
            else:
                report_on_gpu(name, Path(folder, "model.safetensors"))


if __name__ == "__main__":
    main()
