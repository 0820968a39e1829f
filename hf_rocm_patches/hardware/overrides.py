"""HSA_OVERRIDE_GFX_VERSION, which makes the runtime take a GPU for another architecture."""

import re
from collections.abc import Mapping

from hf_rocm_patches.hardware.architectures import REAL_ISAS, isa_name
from hf_rocm_patches.hardware.topology import Gpu, Topology

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
# Major and minor of the series that will get no new chip, so that REAL_ISAS has all of theirs.
_FINISHED_SERIES = {(9, 0), (10, 1), (10, 3), (11, 0)}


def own_variable(gpu: Gpu, topology: Topology) -> str:
    """The variable for this GPU alone. The runtime numbers the nodes that it has not dropped, CPU nodes included."""
    return f"{OVERRIDE}_{gpu.node - sum(node < gpu.node for node in topology.hidden_nodes)}"


def override_variable(gpu: Gpu, topology: Topology, environment: Mapping[str, str]) -> str | None:
    """The variable that applies to this GPU, if one is set."""
    return next((name for name in (own_variable(gpu, topology), OVERRIDE) if name in environment), None)


def parse_override(value: str) -> tuple[int, int, int] | None:
    """Major, minor and step, or None for a value that the runtime rejects."""
    if match := re.fullmatch(r"\.".join([r"\s*\+?0*(\d{1,3})"] * 3), value, re.ASCII):
        major, minor, step = map(int, match.groups())
        if major < 64 and minor < 256 and step < 256:
            return major, minor, step
    return None


def after_overrides(topology: Topology, environment: Mapping[str, str]) -> list[Gpu]:
    """The usable GPUs with the architecture that HIP will report. One malformed value leaves none."""
    gpus = []
    for gpu in topology.usable_gpus:
        if variable := override_variable(gpu, topology, environment):
            if (version := parse_override(environment[variable])) is None:
                return []
            name = isa_name(*version) if any(version) else gpu.native_arch  # 0.0.0 is no override.
            gpu = gpu._replace(arch=name if name in REAL_ISAS or name == gpu.native_arch else None)
        gpus.append(gpu)
    return gpus


def has_no_such_isa(gpu: Gpu, topology: Topology, environment: Mapping[str, str]) -> bool:
    """Whether HIP is sure to drop this one of `after_overrides`. ROCR_VISIBLE_DEVICES still counts it."""
    variable = override_variable(gpu, topology, environment)
    version = parse_override(environment[variable]) if variable and gpu.arch is None else None
    return version is not None and version[:2] in _FINISHED_SERIES
