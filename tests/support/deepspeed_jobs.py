"""One training step on two real DeepSpeed ranks over gloo, by each route that can choose the precision."""

import argparse
import contextlib
import copy
import json
import os
from pathlib import Path

from hf_rocm_patches.testing.ranks import run_ranks


def preload():
    """Lets accelerate and Trainer start DeepSpeed on CPUs."""
    import deepspeed
    import transformers
    from accelerate import DistributedType, PartialState

    PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
    with contextlib.suppress(ImportError):  # Older releases lack it.
        import deepspeed.runtime.zero.muon.muon_optimizer  # Else each rank spends seconds on it.
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}  # Else it compiles a shared-memory backend.
    transformers.Trainer  # noqa: B018 - a lazy import
    transformers.training_args.is_torch_bf16_gpu_available = lambda: True


def preload_on_rocm():
    import torch

    torch.version.hip = "7.1.25424"
    preload()
    from accelerate.utils import dataclasses

    dataclasses.is_rocm_available = lambda: True  # From 1.14, upstream's own workaround also asks for a GPU.


def reduced_in(route, stage=2, **sections):
    """The dtype that the engine names, which must also be that of the gradients seen in its collectives."""
    config = {"zero_optimization": {"stage": stage, "reduce_bucket_size": 4096}, **sections}
    config |= {"train_micro_batch_size_per_gpu": 2}

    def on_rank(_):
        with _recording_reductions() as dtypes:
            engine = route(config)
        assert dtypes == {engine.communication_data_type}, dtypes
        return str(engine.communication_data_type).removeprefix("torch.")

    first, second = run_ranks(on_rank, 2)
    assert first == second
    return first


def mixed_precision(config, precision="bf16"):
    from accelerate import Accelerator, DeepSpeedPlugin

    return _step(Accelerator(mixed_precision=precision, deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config)))


def fp8(config):
    """On the plugin, since `Accelerator` wants an FP8 backend."""
    from accelerate import Accelerator, DeepSpeedPlugin

    plugin = DeepSpeedPlugin(hf_ds_config=config)
    plugin.set_mixed_precision("fp8")
    return _step(Accelerator(deepspeed_plugin=plugin))


def config_dict(config):
    return mixed_precision({"bf16": {"enabled": True}, **config}, precision=None)


def launcher_file(config):
    from accelerate import Accelerator

    file = Path(f"deepspeed-{os.environ['RANK']}.json")
    file.write_text(json.dumps({"bf16": {"enabled": True}, **config}))
    os.environ.update(ACCELERATE_USE_DEEPSPEED="true", ACCELERATE_DEEPSPEED_CONFIG_FILE=str(file))
    return _step(Accelerator())


def edited_later(config):
    from accelerate import Accelerator, DeepSpeedPlugin

    accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config))
    accelerator.state.deepspeed_plugin.deepspeed_config["bf16"]["enabled"] = True
    return _step(accelerator)


def trainer_bf16(config):
    return _train(config, bf16=True)


def trainer_bf16_full_eval(config):
    return _train(config, bf16_full_eval=True)


def trainer_after_zero_init(config):
    """As `from_pretrained` builds a model for ZeRO-3, before there is an `Accelerator`."""
    import deepspeed

    with deepspeed.zero.Init(config_dict_or_path={"bf16": {"enabled": True}, **config}):
        _model()
    return trainer_bf16(config)


def direct(config):
    import deepspeed
    import torch

    config = {"bf16": {"enabled": True}, **config}
    before, model = copy.deepcopy(config), _model()
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
    engine.backward(engine(torch.ones(2, 16))["loss"])
    engine.step()
    assert config == engine.config == before
    return engine


def direct_from_a_file(config):
    import deepspeed
    import torch

    file, model = Path(f"deepspeed-{os.environ['RANK']}.json"), _model()
    file.write_text(json.dumps({"bf16": {"enabled": True}, **config}))
    arguments = argparse.Namespace(deepspeed_config=str(file))
    engine, *_ = deepspeed.initialize(arguments, model, torch.optim.AdamW(model.parameters()))
    engine.backward(engine(torch.ones(2, 16))["loss"])
    return engine


def lightning(config):
    """The strategy insists on its accelerator for GPUs, so a subclass of that answers with the CPU."""
    import torch
    from lightning.pytorch import LightningModule, Trainer, accelerators, strategies
    from lightning.pytorch.plugins.environments import TorchElasticEnvironment

    class CpuAsGpu(accelerators.CPUAccelerator, accelerators.CUDAAccelerator):
        def setup(self, trainer): ...

        @staticmethod
        def get_parallel_devices(devices):
            return [torch.device("cpu", index) for index in range(devices)]

    class Job(LightningModule):
        def training_step(self, batch):
            return self.model(batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    job = Job()
    job.model = _model()
    os.environ.update(MASTER_PORT="0", GROUP_RANK="0")
    strategy = strategies.DeepSpeedStrategy(
        stage=config["zero_optimization"]["stage"],
        reduce_bucket_size=4096,
        cluster_environment=TorchElasticEnvironment(),
    )
    trainer = Trainer(accelerator=CpuAsGpu(), devices=2, strategy=strategy, precision="bf16-true", fast_dev_run=True)
    trainer.fit(job, torch.utils.data.DataLoader(torch.ones(8, 16), batch_size=2))
    return strategy.deepspeed_engine


def _model():
    import torch

    class Regression(torch.nn.Linear):
        def forward(self, inputs):
            return {"loss": super().forward(inputs.to(self.weight.dtype)).float().square().mean()}

    return Regression(16, 16)


def _step(accelerator):
    import torch

    model = _model()
    engine, _ = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    accelerator.backward(engine(torch.ones(2, 16))["loss"])
    return engine


def _train(config, **precision):
    import torch
    from transformers import Trainer, TrainingArguments

    config = {"bf16": {"enabled": "auto"}, **config}
    arguments = TrainingArguments(
        "out", deepspeed=config, max_steps=1, per_device_train_batch_size=2, save_strategy="no", **precision
    )
    trainer = Trainer(_model(), arguments, train_dataset=[{"inputs": torch.ones(16)}] * 4)
    trainer.train()
    return trainer.model_wrapped


def _recording_reductions():
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    class Recorder(TorchDispatchMode):
        def __enter__(self):
            super().__enter__()
            return dtypes

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "c10d" and "reduce" in function.__name__:
                # Norms and overflow flags are scalars.
                tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
                dtypes.update(tensor.dtype for tensor in tensors if tensor.numel() >= 16)
            return function(*args, **(kwargs or {}))

    dtypes = set()
    return Recorder()
