"""Which patches say that they could act on a machine and build, and how their pins are carried."""

import importlib
import sys

import pytest

from hf_rocm_patches.engine import Carry
from tests.support.interpreters import ROOT, interpreter
from tests.support.machines import install_torch, sysroot

__all__ = ["install_torch", "sysroot"]

WITH_PLACEHOLDERS = {
    f"{library}-no-distributed"
    for library in ("accelerate", "diffusers", "peft", "sentence-transformers", "transformers", "trl", "xformers")
}
NO_DISTRIBUTED = {f"{library}-dtensor-no-distributed" for library in ("accelerate", "peft", "transformers")}
NO_DISTRIBUTED |= WITH_PLACEHOLDERS
TORCHAO_NO_DISTRIBUTED = {"peft-torchao-no-distributed", "transformers-torchao-no-distributed"}
WITHOUT_FP8 = {"fp8-capability", "diffusers-fp8", "torchtitan-fp8"}
MOE = {"moe-eager-experts", "moe-grouped-mm"}
ANY_GPU = {"bnb-tied-fp32", "notebook-spawn", "tp-replicated-parameter", "conv3d-patch-embedding", "conv3d-lora"}
ON_RDNA4 = {"torchtitan-fp8", "unsloth-gemma3-rdna", "torchao-fp8-rdna4", "lora-gradients-rdna4"}
ANY_GPU |= {"conv3d-wan-vae"}
BY_CAPABILITY = {"gfx9": {"deepgemm-gate", "trl-hopper"}, "gfx11": {"diffusers-nvfp4"}, "gfx12": {"diffusers-nvfp4"}}
BEFORE_HIP_STARTS = {"sibling-chip", "rdna4-allocator", "gfx90a-scratch", "saved-fixes"}
BEFORE_HIP_STARTS |= {"gpu-check", "cpu-fallback", "crash-stack"}
NEW, OLD = ("2.13.0+rocm7.13", "7.13.0"), ("2.9.1+rocm6.4", "6.4.43484")


def patches():
    folders = sorted(ROOT.glob("hf_rocm_patches/patches/[!_]*/[!_]*/__init__.py"))
    return [importlib.import_module(".".join(path.parent.relative_to(ROOT).parts)).PATCH for path in folders]


def deciding_by_gpu_or_build():
    """Less those that go by files and variables too, or do nothing in doubt. They have tests of their own."""
    others = [patch for patch in patches() if patch.id not in BEFORE_HIP_STARTS]
    return [patch for patch in others if patch.could_act and not patch.id.startswith(("fsdp2", "miopen"))]


def could_act():
    return {patch.id for patch in deciding_by_gpu_or_build() if patch.could_act()}


@pytest.mark.parametrize(
    ("gpu", "build", "expected"),
    [
        ("gfx90a", NEW, WITHOUT_FP8),
        ("gfx90a", OLD, WITHOUT_FP8 | MOE | {"moe-device-properties"}),
        ("gfx942", NEW, {"diffusers-fp8", "torchtitan-fp8", "tf32-instinct", "apu-no-mmap"}),
        ("gfx950", NEW, {"tf32-instinct", "megatron-wgrad-fusion", "torchao-fp8-gfx950"}),
        ("gfx1100", ("2.11.0+rocm7.2", "7.2.0"), WITHOUT_FP8 | {"unsloth-gemma3-rdna"}),
        ("gfx1153", NEW, WITHOUT_FP8 | {"unsloth-gemma3-rdna", "unsloth-gemma3-gfx1153", "apu-no-mmap"}),
        ("gfx1201", NEW, ON_RDNA4),
        ("gfx1201", ("2.11.0+rocm7.2", "7.2.0"), ON_RDNA4),
        ("gfx1201", OLD, WITHOUT_FP8 | MOE | {"unsloth-gemma3-rdna", "moe-device-properties", "lora-gradients-rdna4"}),
        ("gfx1300", NEW, {"apu-no-mmap"}),
    ],
)
def test_by_gpu_and_build_without_importing_torch(sysroot, install_torch, gpu, build, expected):
    install_torch(build[0], hip=build[1])
    sysroot.make(gpu)
    attention = {"attention-blocks", "attention-check"} if gpu.startswith(("gfx11", "gfx12")) else set()
    assert could_act() == ANY_GPU | attention | BY_CAPABILITY.get(gpu[:-2], set()) | expected
    sysroot.export(HIP="")  # The program may yet change that.
    assert could_act() >= expected


def test_in_doubt_about_the_gpu_and_the_build_every_patch_could_act(sysroot, install_torch, tmp_path, monkeypatch):
    install_torch("2.9.1+rocmsdk20251116", hip="7.1.52802")
    for companion in ("torchao", "deepspeed", "compressed_tensors"):
        (tmp_path / f"site/{companion}.py").write_text("raise SystemExit('it was imported')")
    everything = {patch.id for patch in deciding_by_gpu_or_build()}
    monkeypatch.setattr(sys, "platform", "win32")
    assert could_act() == everything
    monkeypatch.setattr(sys, "platform", "linux")
    assert could_act() == everything - NO_DISTRIBUTED - TORCHAO_NO_DISTRIBUTED - {"windows-warmup"}


def test_an_ordinary_torch_gives_the_same_answers_before_and_after_its_import(sysroot):
    root = str(sysroot.make("gfx1201").root)

    def in_the_job():
        import os

        import torch

        os.environ["HF_ROCM_PATCHES_SYSROOT"] = root
        torch.cuda.is_available = torch.cuda.get_device_properties = lambda *_: pytest.fail("this starts HIP")
        with_distributed = could_act()
        del torch._C._c10d_init
        return with_distributed, could_act()

    with_distributed, without = interpreter().call(in_the_job)
    assert with_distributed == could_act()
    assert "torch" not in sys.modules
    assert without - with_distributed == NO_DISTRIBUTED
    assert with_distributed - without == {"notebook-spawn", "tp-replicated-parameter"}


def test_the_carry_rules():
    rules = {rule: {patch.id for patch in patches() if patch.carry is rule} for rule in (Carry.GUARD, Carry.NEVER)}
    others = {
        "attention-blocks",
        "attention-check",
        "flash-attn-fallback",
        "igpu-inputs",
        "miopen-cache",
        "miopen-cache-network",
        "miopen-find-fast",
        "trl-hopper",
        "windows-warmup",
    }
    others |= {"staged-load", "diffusers-staged-load", "bnb-torch-fallback", "lora-gradients-rdna4"}
    others |= {"triton-buffer-ops", "triton-launch-limits", "triton-tf32"}
    assert rules[Carry.GUARD] == NO_DISTRIBUTED | TORCHAO_NO_DISTRIBUTED | BEFORE_HIP_STARTS | others
    assert rules[Carry.NEVER] >= {"apu-no-mmap", "megatron-wgrad-fusion", "moe-grouped-mm", "unsloth-gemma3-gfx1153"}
