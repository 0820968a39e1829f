from packaging.version import Version

DEFAULT = "0.16.1"
# Up to 0.12 its metadata lists test, data and logging tools, none of which `megatron.core` imports.
UNUSED = (
    *("flask-restful", "nltk", "nvidia-modelopt", "pytest-cov", "pytest-mock", "pytest-random-order"),
    *("sentencepiece", "tensorstore", "tiktoken", "wandb", "zarr"),
)


def companions(version: Version) -> list[str]:
    return ["triton==3.7.1"] if version >= Version("0.17") else []
