"""Load a Llama with a large vocabulary onto the GPU, and watch where the copies read from."""

from hf_rocm_patches.patches._staging.reproduction import choose_gpu, save_and_load
from hf_rocm_patches.testing import BELOW_TRANSFORMERS, Reproducer
from hf_rocm_patches.testing.llama import tiny_llama


def run() -> str:
    choose_gpu()
    return save_and_load(lambda: tiny_llama(vocab_size=1 << 20, hidden_size=64))


REPRODUCER = Reproducer(run=run, requires=("accelerate",), preload=BELOW_TRANSFORMERS)
