"""Load the real distilgpt2 checkpoint into an FSDP2 model, and compare its logits with the unsharded model's.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/load_distilgpt2.py

The file holds the tied embedding under one name. This script is plain accelerate: it passes where hf_rocm_patches is
installed, and fails with HF_ROCM_PATCHES=0. It runs on GPUs or on the CPU, and downloads 350 MB.
"""

import os

import torch
from accelerate import Accelerator
from accelerate.utils import fsdp2_load_full_state_dict
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.distributed.fsdp import fully_shard
from transformers import AutoConfig, AutoModelForCausalLM

NAME = "distilbert/distilgpt2"
TOKENS = [[15496, 11, 616, 3290, 318, 13779]]


def main() -> None:
    accelerator = Accelerator(cpu=torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]))
    mesh = torch.distributed.init_device_mesh(accelerator.device.type, (accelerator.num_processes,))
    with accelerator.main_process_first():
        config, file = AutoConfig.from_pretrained(NAME), hf_hub_download(NAME, "model.safetensors")

    model = AutoModelForCausalLM.from_config(config).eval()
    for module in (*model.transformer.h, model):
        fully_shard(module, mesh=mesh)
    fsdp2_load_full_state_dict(accelerator, model, load_file(file) if accelerator.is_main_process else {})

    tokens = torch.tensor(TOKENS, device=accelerator.device)
    unsharded = AutoModelForCausalLM.from_pretrained(NAME).to(accelerator.device)
    with torch.no_grad():
        logits, wanted = model(tokens).logits, unsharded(tokens).logits
    torch.testing.assert_close(logits, wanted)
    difference = (logits - wanted).abs().max().item()
    print(f"rank {accelerator.process_index}: the logits match the unsharded model's, to within {difference:g}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
