import pytest

from hf_rocm_patches.verification import capacity

GIB = 1 << 30


@pytest.mark.parametrize(("memory", "jobs"), [(500 * GIB, 16), (10 * GIB, 3), (0, 1), (None, 2)])
def test_the_jobs_fit_the_cores_and_the_memory(memory, jobs, monkeypatch):
    monkeypatch.setattr(capacity, "usable_cpus", lambda: 16)
    monkeypatch.setattr(capacity, "free_memory", lambda: memory)
    assert capacity.default_jobs() == jobs
