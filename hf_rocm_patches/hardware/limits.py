"""The CPUs and the memory that this process may use. Slurm, systemd and containers limit both through cgroups."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")  # Never a capture: the limits are those of this very process.
_MEMBERSHIP = re.compile(r"^\d+:([^:]*):(/.*)$", re.MULTILINE)
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) /(\S*) .* - (cgroup2?) \S+ (\S+)$", re.MULTILINE)


def usable_cpus() -> int:
    """How many it can keep busy, by its affinity and by the tightest quota above it. At least one."""
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(quota // period)
    return max(1, min(counts))


def free_memory() -> int | None:
    """The bytes that it can still take, on the machine and in every cgroup above it. None where unknown."""
    amounts = [int(kib) << 10 for kib in re.findall(r"^MemAvailable: *(\d+)", _read("proc/meminfo"), re.MULTILINE)]
    for group in _control_groups("memory"):
        # Not the group's whole usage, much of which is page cache that it would give up.
        usage = dict(re.findall(r"(\w+) (\d+)", _read(group / "memory.stat")))
        kinds = ("total_rss", "total_shmem") if "total_rss" in usage else ("anon", "shmem")
        held = sum(int(usage.get(kind, 0)) for kind in kinds)
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        amounts += [max(0, limit - held) for limit in limits]
    return min(amounts, default=None)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, as far as they are mounted."""
    paths = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for controllers, path in _MEMBERSHIP.findall(_read("proc/self/cgroup"))
        if not controllers or controller in controllers.split(",")
    }
    for top, mount_point, version, options in _MOUNT.findall(_read("proc/self/mountinfo")):
        if version in paths and (version == "cgroup2" or controller in options.split(",")):
            # A container mounts only its own branch. mountinfo writes a space or a backslash in octal.
            top = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), top)
            levels = (paths[version], *paths[version].parents)
            yield from (Path(mount_point, level.relative_to(top)) for level in levels if level.is_relative_to(top))


def _numbers(group: Path, *files: str) -> list[int]:
    """Leaves out "max" and -1, which mean no limit."""
    return [int(word) for file in files for word in _read(group / file).split() if word.isdecimal()]


def _read(name: str | Path) -> str:
    try:
        return (ROOT / name).read_text(errors="replace")
    except OSError:
        return ""
