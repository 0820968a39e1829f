"""What the tests need to know to install a library, where its own metadata does not say. One row per library."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version


class Recipe(NamedTuple):
    default: str | None = None
    """The release to use where another library's reproducer requires this one."""
    companions: Mapping[str, Sequence[str]] = {}
    """What to install beside the releases that match a specifier. `{series}` stands for the release's major.minor."""
    unused: Sequence[str] = ()
    """Requirements in its metadata that are not worth installing."""
    heavy: bool = False
    """Its overlays are large or slow to import, so its tests are slow ones."""
    alone: bool = False
    """Only a few of its modules are run, beside its companions. They get nothing else, and need no newer Python."""
    whole: bool = False
    """It loads native libraries from beside itself, so all that it requires goes into its own overlay."""

    def companions_of(self, release: Version) -> list[str]:
        listed = [name for key, names in self.companions.items() if release in SpecifierSet(key) for name in names]
        return [name.format(series=f"{release.major}.{release.minor}") for name in listed]


# For releases that fail beside the newest transformers, or beside the huggingface_hub that it needs.
_WITH_HUB_0 = ["transformers==4.57.6", "peft==0.17.1"]
_WITH_HUB_1 = ["transformers==5.17.0"]

RECIPES = {
    "accelerate": Recipe(companions={"<1.13": ["transformers==4.57.6"]}),
    "axolotl": Recipe(
        companions={"": ["accelerate==1.15.0", "transformers==5.20.1", "peft==0.21.2", "addict", "colorama"]},
        alone=True,
    ),
    "compressed-tensors": Recipe(default="0.21.0"),
    # Before 5.0 it rules out the huggingface_hub that the newest transformers needs, though it works beside it.
    "datasets": Recipe(unused=["huggingface-hub"]),
    "deepspeed": Recipe(default="0.20.3"),
    "diffusers": Recipe(companions={"<0.36": _WITH_HUB_0, ">=0.36,<0.42": _WITH_HUB_1}),
    "megatron-core": Recipe(
        default="0.16.1",
        companions={">=0.17": ["triton==3.7.1"]},
        # Up to 0.12 its metadata lists test, data and logging tools, none of which `megatron.core` imports.
        unused=[
            *("flask-restful", "nltk", "nvidia-modelopt", "pytest-cov", "pytest-mock", "pytest-random-order"),
            *("sentencepiece", "tensorstore", "tiktoken", "wandb", "zarr"),
        ],
    ),
    # Its metadata allows transformers 5, which dropped names that these releases import.
    "peft": Recipe(companions={"<0.19": ["transformers==4.57.6"]}),
    "sentence-transformers": Recipe(companions={"<5.2": _WITH_HUB_0, ">=6.0,<6.3": _WITH_HUB_1}, heavy=True),
    "torch": Recipe(heavy=True, whole=True),
    "torchao": Recipe(default="0.18.0"),
    "torchtitan": Recipe(
        companions={
            "<0.3": ["torchao==0.16.0"],  # Its MX converter needs MXLinearConfig.
            ">=0.3": ["torchao==0.18.0"],
            "": ["datasets==3.6.0", "einops", "tensorboard", "triton==3.7.1", "tyro"],
        },
        unused=["attn-gym", "grain", "renderers", "wandb"],
        heavy=True,
    ),
    # The newest transformers installs `kernels`. Beside one newer than their extra's, older releases fail to import,
    # or from 5.13 on ignore it.
    "transformers": Recipe(
        companions={
            "<5.0": ["kernels==0.9.0"],
            ">=5.0,<5.4": ["kernels==0.10.5"],
            ">=5.4,<5.13": ["kernels==0.12.3"],
            ">=5.13,<5.15": ["kernels==0.15.*"],
            ">=5.15,<5.18": ["kernels==0.16.*"],
            ">=5.18,<5.23": ["kernels==0.17.*"],
            ">=5.23,<5.25": ["kernels==0.18.*"],
        }
    ),
    "triton": Recipe(default="3.6.0"),
    # Newer releases of datasets and pyarrow have a pickling error of their own.
    "trl": Recipe(companions={"<0.29": _WITH_HUB_0, "": ["datasets==4.8.5", "pyarrow==21.0.0"]}),
    "unsloth": Recipe(
        # It rewrites these libraries' source, so each release gets those of its own time. peft needs attrs unasked.
        companions={
            "<2025.10": ["transformers==4.56.2", "datasets==3.6.0", "trl==0.23.0", "peft==0.17.1"],
            ">=2025.10": ["transformers==4.57.6", "datasets==4.3.0", "trl==0.24.0", "peft==0.18.1"],
            "": ["unsloth-zoo=={series}.*", "attrs", "torchao==0.15.0", "torchvision==0.28.0", "triton==3.7.1"],
        },
        unused=["diffusers", "hf-transfer"],
        heavy=True,
    ),
    "unsloth-zoo": Recipe(unused=["cut-cross-entropy", "hf-transfer"]),
    "xformers": Recipe(unused=["mslk"], heavy=True),
}


def recipe_of(library: str) -> Recipe:
    return RECIPES.get(canonicalize_name(library), Recipe())
