"""Speed and memory of `explain --log`, beside the plain way: one pass over the text for each of the patches' patterns.

    python -m benchmarks.log_search

That plain way is how 0.1 searched, and it knows no other failure. `explain` must be at least half as fast.
"""

import base64
import io
import pydoc_data.topics
import random
import re
import sys
import time
import tracemalloc
from collections.abc import Callable

from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.explain.logs.text import blocks
from hf_rocm_patches.patches.builtin import PATCHES

MEBIBYTE = 1 << 20
SLOWEST = 0.5
PROSE = " ".join(" ".join(pydoc_data.topics.topics.values()).split()).split(". ")
LOGS = {
    "training steps": [
        "[rank{rank}]: {{'loss': {real}, 'grad_norm': {real}, 'learning_rate': 2e-05, 'epoch': {real}}}\n"
    ],
    "progress bar": ["\r {rank}0%|███▌      | {number}/90000 [01:02<11:22, {real}it/s]"],
    "RCCL's debug lines": [
        "nid00{rank}123:{number} [{rank}] NCCL INFO Channel 00/0 : 1[c1000] -> 2[d6000] via P2P/IPC comm 0x{hash}\n",
        "nid00{rank}123:{number} [{rank}] /src/rccl/build/hipify/src/init.cc:{number} NCCL INFO Connected all rings\n",
        "/opt/venv/lib/python3.12/site-packages/torch/nn/functional.py:{number}: UserWarning: this is not supported\n",
    ],
    "base64": ["{data}\n"],
    "sampled completions": ["step {number}: {sentence}\n"],
    "one error, over and over": [
        '{rank}:   File "/venv/site-packages/torch/nn/modules/linear.py", line {number}, in forward\n',
        "{rank}: RuntimeError: HIP error: invalid device function\n",
    ],
}


def make_log(templates: list[str], size: int) -> bytes:
    generator, lines, length = random.Random(0), [], 0
    while length < MEBIBYTE:
        number, real, digits = generator.randrange(90000), f"{generator.random():.4f}", f"{generator.getrandbits(48):x}"
        data = base64.b64encode(generator.randbytes(57)).decode()
        fields = {"real": real, "hash": digits, "data": data, "sentence": generator.choice(PROSE)}
        line = generator.choice(templates).format(rank=number % 8, number=number, **fields)
        lines.append(line.encode())
        length += len(lines[-1])
    return b"".join(lines) * size


def plain(log: bytes) -> None:
    patterns = {re.compile(source, re.MULTILINE) for patch in PATCHES for source in patch.log_patterns}
    for _, text in blocks(io.BytesIO(log)):
        for pattern in patterns:
            pattern.search(text)


def explain(log: bytes) -> None:
    explain_logs([("log", io.BytesIO(log))], PATCHES)


def seconds(search: Callable[[bytes], None], log: bytes) -> float:
    started = time.process_time()
    search(log)
    return time.process_time() - started


def peak(log: bytes) -> int:
    tracemalloc.start()
    explain(log)
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


def main() -> int:
    ratios = []
    for name, templates in LOGS.items():
        log = make_log(templates, 32)
        before, now = (min(seconds(search, log) for _ in range(3)) for search in (plain, explain))
        ratios.append(before / now)
        small, large = peak(log[: 8 * MEBIBYTE]), peak(log)
        print(f"{name}: {before / now:.2f} times as fast; {large / small:.2f} times the memory for 4 times the log")
    return int(min(ratios) < SLOWEST)


if __name__ == "__main__":
    sys.exit(main())
