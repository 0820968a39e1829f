"""Load a model with large matrices onto the GPU, and watch where the copies read from."""

from hf_rocm_patches.patches._staging.reproduction import choose_gpu, save_and_load
from hf_rocm_patches.testing import BELOW_TRANSFORMERS, Reproducer


def run() -> str:
    choose_gpu()
    from diffusers import PriorTransformer

    sizes = {"num_attention_heads": 1, "attention_head_dim": 128, "num_layers": 1, "embedding_dim": 8}
    return save_and_load(lambda: PriorTransformer(**sizes, clip_embed_dim=1 << 20))


REPRODUCER = Reproducer(run=run, requires=("accelerate",), preload=BELOW_TRANSFORMERS)
