from packaging.version import Version

UNUSED = ("diffusers", "hf-transfer")


def companions(version: Version) -> list[str]:
    """unsloth rewrites these libraries' source, so each release gets those of its own time."""
    if version < Version("2025.10"):
        patched = ["transformers==4.56.2", "datasets==3.6.0", "trl==0.23.0", "peft==0.17.1"]
    else:
        patched = ["transformers==4.57.6", "datasets==4.3.0", "trl==0.24.0", "peft==0.18.1"]
    zoo = f"unsloth-zoo=={version.major}.{version.minor}.*"
    # peft imports attrs without requiring it.
    return [zoo, *patched, "attrs", "torchao==0.15.0", "torchvision==0.28.0", "triton==3.7.1"]
