"""The mixture-of-experts job: a forward, a backward and `generate`, compared with eager experts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hf_rocm_patches.engine import swapped
from hf_rocm_patches.hardware import torch_build
from hf_rocm_patches.patches.transformers._moe.defects import grouped_mm_defect
from hf_rocm_patches.testing import (
    BugReproduced,
    CannotRun,
    FaultAbsent,
    bug_raises,
    claim_gpu,
    relative_error,
    suspect_step,
)
from hf_rocm_patches.testing.simulation import fake_gpu, fake_rocm_build, real_amd_gpu, simulated

_BF16_TOLERANCE = 0.1


def tiny_qwen3_moe(**settings: Any) -> Any:
    """The same weights each time, on the CPU."""
    import torch
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    sizes = {"vocab_size": 64, "hidden_size": 32, "moe_intermediate_size": 16, "num_hidden_layers": 1}
    counts = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts": 4, "num_experts_per_tok": 2}
    torch.manual_seed(0)
    # Weights of the default size would leave the experts' share of the logits below any tolerance.
    return Qwen3MoeForCausalLM(Qwen3MoeConfig(**sizes, **counts, initializer_range=0.2, **settings))


def on_gpu(model: Any) -> Any:
    from hf_rocm_patches.patches.transformers._moe.reproduction_weights import pretend_experts_are_on_gpu

    if not simulated:
        claim_gpu()
        return model.cuda()
    pretend_experts_are_on_gpu(model)
    return model


def job_results(model: Any) -> dict[str, Any]:
    import torch

    tokens = torch.arange(3, 15, device=model.device).view(2, 6)
    output = model(input_ids=tokens, labels=tokens)
    output.loss.backward()
    gradients = {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad
        for name, weight in model.named_parameters()
    }
    text = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=3, do_sample=False)
    return {"logits": output.logits.detach(), "generated": text, **gradients}


def run_against_eager_experts() -> str:
    import torch

    results = job_results(on_gpu(tiny_qwen3_moe()))
    expected = job_results(on_gpu(tiny_qwen3_moe(experts_implementation="eager")))
    torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-4)
    return "Qwen3-MoE gave the logits, gradients and generated tokens of eager experts"


def run_without_grouped_mm() -> str:
    """On this machine's GPU if its build is a reported one, else on a simulated one."""
    import torch

    if not hasattr(torch, "_grouped_mm"):
        raise CannotRun("this torch is older than torch._grouped_mm")
    if real_amd_gpu() and grouped_mm_defect(torch_build()):
        return _run_real_kernel()
    fake_rocm_build(version="2.9.1+rocm6.4", hip="6.4.43484", rocm=None)
    fake_gpu("gfx1100")
    with grouped_mm_forbidden():
        return run_against_eager_experts()


def _run_real_kernel() -> str:
    """In bf16, as jobs run it: torch takes another route for fp32."""
    import torch

    kernel, calls = torch._grouped_mm, []

    def counted(*args: Any, **kwargs: Any) -> Any:
        calls.append(True)
        return kernel(*args, **kwargs)

    model, eager = tiny_qwen3_moe().bfloat16(), tiny_qwen3_moe(experts_implementation="eager").bfloat16()
    expected = job_results(
        on_gpu(eager)
    )  # First, so that a GPU which runs no model at all is not blamed on the kernel.
    with (
        swapped(torch, "_grouped_mm", counted),
        bug_raises(RuntimeError, "grouped gemm is not supported", observed="failure"),
        suspect_step("the experts' grouped matmul"),
    ):
        results = job_results(on_gpu(model))
    compared = [name for name in results if name == "logits" or ".experts." in name]  # Rounding may change a token.
    error = max(relative_error(results[name], expected[name]) for name in compared)
    if error > _BF16_TOLERANCE:
        wrong = f"the logits or gradients are {error:.0%} off those of eager experts"
        raise BugReproduced(wrong, observed="failure") if calls else AssertionError(wrong)
    right = f"Qwen3-MoE's logits and gradients are within {error:.1%} of eager experts'"
    return FaultAbsent(f"torch._grouped_mm ran, and {right}") if calls else f"without torch._grouped_mm, {right}"


@contextmanager
def grouped_mm_forbidden() -> Iterator[None]:
    """Stop short of the kernel, which the CPU behind a simulated GPU would run without fault."""
    import torch

    def stop(*_: Any, **__: Any) -> NoReturn:
        raise BugReproduced("transformers calls torch._grouped_mm where that is reported to crash", observed="decision")

    with swapped(torch, "_grouped_mm", stop):
        yield
