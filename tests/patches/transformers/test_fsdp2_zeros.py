import copy
import os
import pickle

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate._fsdp2.reproduction import fsdp2_accelerator
from hf_rocm_patches.patches.transformers.fsdp2_zeros.reproducer import load_as_second_rank
from hf_rocm_patches.testing import run_ranks, tiny_llama
from tests.support.interpreters import interpreter


@pytest.fixture(scope="module")
def python():
    return interpreter("transformers==5.6.2", preload=("transformers.models.llama.modeling_llama", "accelerate"))


def has_acted():
    return next(status.acted for status in hf_rocm_patches.status() if status.id == "fsdp2-zeros")


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_blank_model_is_stock_s_and_can_be_written_copied_and_saved(python, is_tied):
    def on_rank(_):
        import torch

        saved = tiny_llama(vocab_size=1 << 14, tie_word_embeddings=is_tied).bfloat16()
        ours = load_as_second_rank(saved)
        assert has_acted()
        hf_rocm_patches.revert("fsdp2-zeros")
        stock = load_as_second_rank(saved)
        for model in (ours, stock):
            model.lm_head.weight.data[3] += 1
        weights, expected = dict(ours.named_parameters()), dict(stock.named_parameters())
        for found in (weights, copy.deepcopy(weights), pickle.loads(pickle.dumps(weights))):
            torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
            assert all(weight.requires_grad and weight.is_leaf for weight in found.values())
        ours.lm_head.weight.untyped_storage().resize_(0)  # As code that offloads does.

    python.call(run_ranks, on_rank, 1)


def test_memory_that_was_in_use_before_reads_as_zeros(python):
    def zeros_found():
        import torch

        from hf_rocm_patches.patches.transformers.fsdp2_zeros.unwritten import UnwrittenZeros

        found = []
        for count in (70_001, 100_003, 1 << 18) * 3:
            torch.ones(count * 2)  # Freed at once, for the allocator to hand out again.
            with UnwrittenZeros():
                blank = torch.zeros_like(torch.nn.Parameter(torch.empty(count, device="meta")), device="cpu")
            found.append(not blank.view(torch.int32).any())
        return found

    assert all(python.call(zeros_found))


def test_after_prepare_every_rank_has_the_first_one_s_weights(python, tmp_path):
    def on_rank(rank):
        import torch

        saved = tiny_llama(vocab_size=1 << 14).bfloat16()
        saved.save_pretrained(tmp_path)
        torch.distributed.barrier()
        accelerator = fsdp2_accelerator(cpu_ram_efficient_loading=True, mixed_precision="bf16")
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true", LOCAL_RANK=str(rank))
        model = accelerator.prepare(type(saved).from_pretrained(tmp_path))
        whole = {name: weight.full_tensor().cpu() for name, weight in model.state_dict().items()}
        torch.testing.assert_close(whole, saved.float().state_dict(), rtol=0, atol=0)
        return has_acted()

    assert python.call(run_ranks, on_rank, 2) == [False, True]
