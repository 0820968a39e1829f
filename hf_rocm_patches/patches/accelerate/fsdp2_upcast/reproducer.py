"""Prepare a bf16 model under mixed precision, and see what rank 0 holds when the sharding begins."""

from typing import Any

from hf_rocm_patches.patches.accelerate._fsdp2.reproduction import fsdp2_accelerator, run_on_two_ranks
from hf_rocm_patches.testing import TORCH, BugReproduced, Reproducer


def run() -> str:
    def on_rank(rank: int) -> None:
        import torch

        accelerator = fsdp2_accelerator(cpu_ram_efficient_loading=True, mixed_precision="bf16")
        model = _model(seed=rank)
        with watching_upcasts() as upcasts:
            model, _ = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
        for name, wanted in _model(seed=0).named_parameters():
            shard = model.get_parameter(name).to_local().cpu()
            own = wanted.detach().float().chunk(torch.distributed.get_world_size())[rank]
            torch.testing.assert_close(shard, own, rtol=0, atol=0)
        if upcasts.bytes:
            size = sum(parameter.nbytes for parameter in _model(seed=0).parameters())
            raise BugReproduced(f"rank {rank} made {upcasts.bytes} bytes of fp32 on the host, for a model of {size}")

    return f"the master weights are right, and no fp32 copy was made on the host, {run_on_two_ranks(on_rank)}"


def watching_upcasts() -> Any:
    """Counts the bytes of host memory that parameters are given to hold them in fp32."""
    import torch

    class Upcasts(torch.overrides.TorchFunctionMode):
        bytes = 0

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function == torch.Tensor.data.__set__ and args[1].is_cpu and args[1].dtype == torch.float32:
                self.bytes += args[1].nbytes if args[1].is_contiguous() and args[0].dtype != torch.float32 else 0
            return function(*args, **kwargs or {})

    return Upcasts()


def _model(seed: int) -> Any:
    import torch

    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)).bfloat16()


REPRODUCER = Reproducer(run=run, alongside=("fsdp2-load",), preload=TORCH, side_by_side=True)
