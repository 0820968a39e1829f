"""Time and memory of attention on torch's fused kernels, on its math back end, and in blocks. Needs a GPU and peft.

    python benchmarks/attention.py [training] [calls] [decoding] [video]

On an NVIDIA GPU, first set AS_GFX=gfx1100 and PYTHONPATH=tools/nvidia_as_amd. A time is the median of runs that take
turns, after a warm-up. "math" and "blocks" have only the math back end on, and "fused" and "math" have no patch.
"float32" is "blocks" on a GPU that has no fast products of 16-bit matrices into float32.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, LlamaConfig

import hf_rocm_patches
from hf_rocm_patches.engine import swapped
from hf_rocm_patches.patches.torch._attention import mixed_products

PATCHES = ("attention-blocks", "attention-check")
# Whether the patches are on, and whether the math back end is the only one.
WAYS = {"fused": (False, False), "checked": (True, False), "math": (False, True), "blocks": (True, True)}
WAYS["float32"] = WAYS["blocks"]
LLAMA_1B = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
CAP = 24e9
# Batch, heads, key heads, queries, keys, head size and mask. The first is too small for the blocks.
CALLS = (
    (1, 32, 8, 1000, 1000, 64, "causal"),
    (2, 32, 32, 2048, 2048, 128, "padding"),
    (1, 8, 4, 4096, 4096, 256, "causal"),
    (2, 10, 10, 4096, 4096, 64, "none"),
    (1, 24, 24, 4608, 4608, 128, "none"),
    (8, 16, 16, 4096, 256, 64, "none"),
    (1, 32, 8, 128, 32768, 128, "none"),
    (1, 1, 1, 16384, 16384, 512, "none"),
)


class Cost(NamedTuple):
    seconds: float
    peak: int

    def __str__(self) -> str:
        return f"{self.seconds * 1e3:,.2f} ms, {self.peak / 2**30:.2f} GiB"


@contextmanager
def computed(way: str) -> Iterator[None]:
    is_patched, is_math_only = WAYS[way]
    states = (hf_rocm_patches.apply if is_patched else hf_rocm_patches.revert)(*PATCHES)
    if is_patched and any(status.state != "active" for status in states):
        sys.exit(f"the patches are not active: {states[0].reason}")
    without_mixed = swapped(mixed_products, "are_better_for", lambda _: False) if way == "float32" else nullcontext()
    with sdpa_kernel(SDPBackend.MATH) if is_math_only else nullcontext(), without_mixed:
        for _ in range(20):  # The switch has emptied the patches' caches, and the processor's.
            torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 8, 8, device="cuda"))
        yield


def costs(work: Callable[[], object], *ways: str, rounds: int = 3) -> Mapping[str, Cost]:
    """A way that runs out of memory is left out."""
    runs: dict[str, list[Cost]] = {way: [] for way in ways}
    for _ in range(1 + rounds):
        for way in list(runs):
            with computed(way):
                torch.cuda.synchronize()
                torch.cuda.reset_peak_memory_stats()
                start = time.perf_counter()
                try:
                    work()
                except torch.OutOfMemoryError:
                    del runs[way]
                    continue
                torch.cuda.synchronize()
                runs[way].append(Cost(time.perf_counter() - start, torch.cuda.max_memory_allocated()))
    return {
        way: Cost(statistics.median(run.seconds for run in found[1:]), max(run.peak for run in found))
        for way, found in runs.items()
    }


def speed(found: Mapping[str, Cost], way: str, baseline: str) -> str:
    return f"{found[baseline].seconds / found[way].seconds:.3f}x" if {way, baseline} <= found.keys() else "-"


def llama() -> Any:
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_1B), dtype=torch.bfloat16)


def training() -> None:
    model = get_peft_model(llama(), LoraConfig(r=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])).train()
    total = torch.cuda.mem_get_info()[1]
    for is_checkpointed in (True, False):
        (model.gradient_checkpointing_enable if is_checkpointed else model.gradient_checkpointing_disable)()
        torch.cuda.set_per_process_memory_fraction(min(1.0, CAP / total) if is_checkpointed else 1.0)
        for length in (1024, 2048, 4096, 8192):
            tokens = torch.randint(1000, (1, length), device="cuda")

            def step(tokens: Any = tokens) -> None:
                model(tokens, labels=tokens, use_cache=False).loss.backward()

            found = costs(step, *WAYS)
            listed = "; ".join(f"{way} {found.get(way, 'out of memory')}" for way in WAYS)
            how = "checkpointed, in 24 GB" if is_checkpointed else "not checkpointed"
            print(f"LoRA step, {how}, {length} tokens: {listed}; blocks {speed(found, 'blocks', 'math')} math's speed")


def calls() -> None:
    for batch, heads, key_heads, queries, keys, size, mask in CALLS:
        shapes = [(batch, heads, queries, size), *[(batch, key_heads, keys, size)] * 2]
        tensors = [torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
        options = {"is_causal": mask == "causal", "enable_gqa": heads != key_heads}
        if mask == "padding":
            options["attn_mask"] = torch.rand(batch, 1, queries, keys, device="cuda") < 0.9

        def call(tensors: Any = tensors, options: Any = options) -> None:
            for _ in range(4):
                output = torch.nn.functional.scaled_dot_product_attention(*tensors, **options)
                if output.requires_grad:
                    torch.autograd.grad(output, tensors, output)

        both, forward = (costs(work, "math", "blocks", "float32") for work in (call, torch.no_grad()(call)))
        speeds = "; ".join(
            f"{way} {speed(forward, way, 'math')} forward, {speed(both, way, 'math')} with backward"
            for way in ("blocks", "float32")
        )
        print(f"{batch} x {heads}/{key_heads} heads of {size}, {queries} x {keys}, mask {mask}: {speeds}")


def decoding() -> None:
    model, tokens = llama().eval(), torch.randint(1000, (1, 512), device="cuda")
    with torch.no_grad():
        cache = model(tokens).past_key_values

        def step() -> None:
            for _ in range(4):
                model(tokens[:, -1:], past_key_values=cache)
            cache.crop(-4)

        found = costs(step, "fused", "checked", "math", "blocks", rounds=40)
    print(
        f"Four tokens after 512: math {found['math']}, and patched {speed(found, 'blocks', 'math')} the speed; "
        f"fused {found['fused']}, and {speed(found, 'checked', 'fused')}"
    )


def video() -> None:
    tensors = torch.randn(3, 1, 32_000, 40, 128, device="cuda", dtype=torch.bfloat16).transpose(2, 3)
    held = torch.cuda.memory_allocated() + tensors[0].nbytes
    found = costs(
        lambda: torch.nn.functional.scaled_dot_product_attention(*tensors), "fused", "blocks", "float32", rounds=1
    )
    beyond = "; ".join(f"{way} {cost._replace(peak=cost.peak - held)}" for way, cost in found.items())
    print(f"40 heads of 128 by 32,000 tokens, beyond the tensors: {beyond}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    parts = {part.__name__: part for part in (video, calls, decoding, training)}
    for name in sys.argv[1:] or parts:
        parts[name]()
