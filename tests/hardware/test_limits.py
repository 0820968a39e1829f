import os

import pytest

from hf_rocm_patches.hardware import limits

GIB = 1 << 30


def machine(membership, *mounts):
    """Each mount is the branch that it shows, its folder, and its type with its options."""
    lines = [f"36 27 0:32 {top} /cg{folder} rw,relatime shared:9 - {kind}\n" for top, folder, kind in mounts]
    return {
        "proc/meminfo": f"MemTotal: 1 kB\nMemAvailable:   {500 << 20} kB\n",
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": "".join(["1 0 8:1 / / rw - ext4 /dev/sda1 rw\n", *lines]),
    }


def version_1(path, top="/"):
    return machine(
        f"5:memory:{path}\n4:cpuacct,cpu:{path}\n3:cpuset:/other\n1:name=systemd:/\n0::/\n",
        (top, "/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"),
        (top, "/memory", "cgroup cgroup rw,memory"),
        ("/", "/unified", "cgroup2 cgroup2 rw"),
    )


def quota(folder, microseconds):
    folder = f"cg/cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": f"{microseconds}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


STEP = machine("0::/slurm/job/step\n", ("/", "", "cgroup2 cgroup2 rw,nsdelegate"))
CONTAINER = machine("0::/\n", ("/", "", "cgroup2 cgroup rw"))
CASES = {
    "nothing is known": ({}, 16, None),
    "no limit": (STEP | {"cg/slurm/memory.max": "max\n", "cg/slurm/cpu.max": "max 100000\n"}, 16, 500),
    "a container": (CONTAINER | {"cg/cpu.max": "250000 100000\n", "cg/memory.max": str(8 * GIB)}, 2, 8),
    "less than one CPU": (CONTAINER | {"cg/cpu.max": "50000 100000\n"}, 1, 500),
    "more than the affinity": (CONTAINER | {"cg/cpu.max": "6400000 100000\n"}, 16, 500),
    "the tightest level": (
        STEP | {"cg/slurm/job/step/cpu.max": "800000 100000", "cg/slurm/job/cpu.max": "200000 50000"},
        4,
        500,
    ),
    "another job's limit": (STEP | {"cg/slurm/other/cpu.max": "100000 100000"}, 16, 500),
    "page cache is free": (
        STEP
        | {
            "cg/slurm/job/step/memory.max": str(14 * GIB),
            "cg/slurm/job/memory.max": str(16 * GIB),
            "cg/slurm/job/memory.stat": f"anon {3 * GIB}\nfile {12 * GIB}\nshmem {GIB}\nanon_thp {GIB}\n",
        },
        16,
        12,
    ),
    "throttled already": (CONTAINER | {"cg/memory.high": str(GIB), "cg/memory.stat": f"anon {2 * GIB}\n"}, 16, 0),
    "version 1, nested": (version_1("/job/step") | quota("job/step", -1) | quota("job", 500000), 5, 500),
    "version 1, memory": (
        version_1("/job")
        | {
            "cg/memory/memory.limit_in_bytes": "9223372036854771712",
            "cg/memory/job/memory.limit_in_bytes": str(7 * GIB),
            "cg/memory/job/memory.stat": f"rss {GIB}\nshmem {GIB}\ntotal_rss {2 * GIB}\ntotal_shmem {GIB}\n",
        },
        16,
        4,
    ),
    "version 1, a container": (version_1("/docker/1f", top="/docker/1f") | quota("", 300000), 3, 500),
    "version 1, inside a container": (version_1("/docker/1f/a", top="/docker/1f") | quota("a", 200000), 2, 500),
    "an escaped name": (version_1(r"/pod\x2d1", top=r"/pod\134x2d1") | quota("", 300000), 3, 500),
}


@pytest.mark.parametrize(("files", "cpus", "gib"), CASES.values(), ids=CASES)
def test_the_tightest_limit_above_this_process_counts(files, cpus, gib, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert (limits.usable_cpus(), limits.free_memory()) == (cpus, gib and gib * GIB)
