"""What a user waits for when a Llama is loaded onto a GPU, on stock and patched, in turns within one process.

    AS_GFX=gfx942 PYTHONPATH=tools/nvidia_as_amd python benchmarks/whole_load.py [--case NAME ...]

Leave the variables out on an AMD GPU. It needs Linux, a GPU with 20 GB, 50 GB of host memory and 30 GB of disk.
docs/loading.md has the figures.
"""

import argparse
import gc
import json
import os
import re
import statistics
import struct
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate._fsdp2.reproduction import fsdp2_accelerator
from hf_rocm_patches.testing.ranks import real_gpu_count, run_ranks

PATCHES = ("fsdp2-load", "fsdp2-ties", "fsdp2-upcast", "staged-load")


@dataclass(frozen=True)
class Case:
    """With `mixed_precision`, `from_pretrained` and FSDP2's `prepare`. Without, `from_pretrained(device_map=0)`."""

    layers: int
    width: int = 4096
    mixed_precision: str | None = None
    dtype: torch.dtype = torch.bfloat16
    cores: int | None = None
    cold: bool = False
    repeats: int = 3


CASES = {
    "fsdp2-bf16": Case(16, mixed_precision="bf16", repeats=2),
    "fsdp2": Case(16, mixed_precision="no"),
    "device-map": Case(32),
    "cast": Case(16, dtype=torch.float16),
    "two-cores": Case(2, cores=2),
    "cold": Case(2, cold=True),
    "small-tensors": Case(50, width=1024),
    "0.7-gb": Case(4, width=2048, repeats=5),
    "small": Case(6, width=1024, repeats=7),
}


class Sample(NamedTuple):
    seconds: float
    host_bytes: int


def write_checkpoint(case: Case, root: Path) -> Path:
    """Each tensor is another stretch of one run of random numbers, which is much faster than drawing them all."""
    folder = root / f"{case.layers}x{case.width}"
    if folder.exists():
        return folder
    sizes = {"hidden_size": case.width, "intermediate_size": case.width * 7 // 2, "vocab_size": 16 * case.width}
    config = transformers.LlamaConfig(**sizes, num_key_value_heads=8, num_hidden_layers=case.layers)
    config.save_pretrained(folder)
    with torch.device("meta"):
        tensors = transformers.LlamaForCausalLM(config).state_dict()
    header, end = dict[str, Any](), 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [end, end := end + 2 * tensor.numel()]}
    text = json.dumps(header | {"__metadata__": {"format": "pt"}}).encode()
    text += b" " * (-len(text) % 8)
    values = torch.rand(2**20 + 1).bfloat16().view(torch.int16).repeat(16 * case.width**2 // 2**20 + 2).numpy()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start, tensor in enumerate(tensors.values()):
            file.write(values[start : start + tensor.numel()])
    return folder


def drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def own_memory() -> int:
    """Not the mapped file's pages, which belong to the page cache."""
    status = Path("/proc/self/status").read_text()
    return sum(int(size) << 10 for size in re.findall(r"Rss(?:Anon|Shmem):\s*(\d+) kB", status))


def measure(load: Callable[[], Any]) -> tuple[Sample, Any]:
    gc.collect()
    torch.cuda.empty_cache()  # A job loads once, so every load pays for its GPU memory.
    torch.cuda.synchronize()
    seen, ended = [own_memory()], threading.Event()

    def watch() -> None:
        while not ended.wait(0.02):
            seen.append(own_memory())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    model = load()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    ended.set()
    return Sample(seconds, max(seen) - seen[0]), model


def checksum(model: torch.nn.Module) -> list[tuple[torch.dtype, int]]:
    """Of every bit, weighted by its row."""
    sums = []
    for parameter in model.parameters():
        local = getattr(parameter, "to_local", parameter.detach)()
        rows = local.view(torch.int16).view(len(local), -1).sum(1)
        sums.append((local.dtype, int((rows * torch.arange(1, len(rows) + 1, device=rows.device)).sum())))
    return sums


def loader_for(case: Case, folder: Path) -> Callable[[], Any]:
    from_pretrained = transformers.LlamaForCausalLM.from_pretrained
    if case.mixed_precision is None:
        return lambda: from_pretrained(folder, dtype=case.dtype, device_map=0)
    torch.set_num_threads(1)  # As under torchrun.
    accelerator = fsdp2_accelerator(
        cpu_ram_efficient_loading=True, auto_wrap_policy="transformer_based_wrap", mixed_precision=case.mixed_precision
    )
    torch.distributed.broadcast(torch.zeros(1, device="cuda"), src=0)  # NCCL starts here, in nobody's time.
    os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")

    def load() -> Any:
        model = from_pretrained(folder, dtype=case.dtype)
        prepared, _ = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
        accelerator._models.clear(), accelerator._optimizers.clear()  # Its free_memory would collect garbage too.
        return prepared

    return load


def run_case(name: str, root: Path) -> None:
    case = CASES[name]
    folder = write_checkpoint(case, root)
    file = folder / "model.safetensors"
    if case.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: case.cores])
        torch.set_num_threads(case.cores)
    load = loader_for(case, folder)
    switches = {"patched": hf_rocm_patches.apply, "stock": hf_rocm_patches.revert}
    samples, checksums = {way: list[Sample]() for way in switches}, []
    for _ in range(case.repeats):
        for way, switch in switches.items():
            switch(*PATCHES)
            if case.cold:
                drop_from_page_cache(file)
            sample, model = measure(load)
            samples[way].append(sample)
            checksums.append(checksum(model))
            del model
    if any(found != checksums[0] for found in checksums):
        raise RuntimeError(f"{name}: the weights differ from stock's")
    patched, stock = (statistics.median(sample.seconds for sample in samples[way]) for way in switches)
    host = [max(sample.host_bytes for sample in samples[way]) / 1e9 for way in ("stock", "patched")]
    size = file.stat().st_size / 1e9
    print(
        f"{name:14}{size:6.2f}{stock:9.3f}{patched:11.3f}{stock / patched:10.2f}{size / patched:6.1f}"
        f"{samples['patched'][0].seconds:15.3f}{host[0]:16.2f}{host[1]:9.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--folder", type=Path, help="where to write the checkpoints, which for `cold` must be a disk")
    options = parser.parse_args()
    if not real_gpu_count():
        parser.error("this needs a GPU")
    transformers.logging.disable_progress_bar()
    for status in hf_rocm_patches.apply(*PATCHES):
        if status.id in PATCHES and status.state not in ("active", "ready"):
            raise SystemExit(f"{status.id} is {status.state}: {status.reason}")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {os.cpu_count()} cores")
    print(
        "case              GB  stock s  patched s  speed-up  GB/s  first load, s  host GB: stock  patched", flush=True
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as root:
        for name in options.case:  # Each in a process of its own, so that the first load is a first one.
            run_ranks(lambda _, name=name: run_case(name, Path(root)), 1, backend="nccl", timeout=3600)  # type: ignore[misc]


if __name__ == "__main__":
    main()
