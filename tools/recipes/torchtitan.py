from packaging.version import Version

# Loggers, data loaders and kernels that its quantization converters never import.
UNUSED = ("attn-gym", "grain", "renderers", "wandb")


def companions(version: Version) -> list[str]:
    """Up to 0.2, its MX converter needs a torchao that still has MXLinearConfig."""
    torchao = "torchao==0.16.0" if version < Version("0.3") else "torchao==0.18.0"
    return [torchao, "datasets==3.6.0", "einops", "tensorboard", "triton==3.7.1", "tyro"]
