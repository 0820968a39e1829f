"""Small real workloads on each GPU, and the search for variables that cure a failure. Only children import torch."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from hf_rocm_patches.doctor.probes.bench import Bench
from hf_rocm_patches.doctor.probes.remedies import with_remedies
from hf_rocm_patches.doctor.probes.results import ALL_REDUCE, PER_GPU, START, ProbeResult
from hf_rocm_patches.hardware import is_rocm_available
from hf_rocm_patches.hardware.system import is_capture

__all__ = ["TIME_LIMIT", "ProbeResult", "rerun_probes", "run_probes", "run_quick_probes"]

TIME_LIMIT = 60.0
_QUICK = (START, "allocation", "matmul-bf16")
_MOST_GPUS = 64  # Eight MI300X, each in eight partitions.
_TOO_FEW = ProbeResult(ALL_REDUCE, None, "skip", "it needs two GPUs that work")


def run_probes(
    announce: Callable[[ProbeResult], None], time_limit: float = TIME_LIMIT, probes: Sequence[str] = PER_GPU
) -> list[ProbeResult]:
    """`announce` gets each result as it comes, and once more if a remedy is found. Without a GPU, the CPU stands in."""
    results: dict[tuple[str, int | None], ProbeResult] = {}
    with Bench(time_limit) as bench:
        for gpus, ids in _rounds(bench, [START, *probes], results):
            tried = []
            for result in bench.run(gpus, ids):
                tried.append(_without_gpu(result) if result.gpu is None else result)
                announce(tried[-1])
            results |= {(result.id, result.gpu): result for result in tried}
            for cured in with_remedies(bench, gpus, tried):
                results[cured.id, cured.gpu] = cured
                announce(cured)
    if (ALL_REDUCE, None) not in results:
        results[ALL_REDUCE, None] = _TOO_FEW
        announce(_TOO_FEW)
    return list(results.values())


def rerun_probes(variables: Mapping[str, str], time_limit: float, probes: Sequence[str] = PER_GPU) -> list[ProbeResult]:
    """With these variables, and without a search for others."""
    results: dict[tuple[str, int | None], ProbeResult] = {}
    with Bench(time_limit) as bench:
        for gpus, ids in _rounds(bench, [START, *probes], results):
            results |= {(result.id, result.gpu): result for result in bench.run(gpus, ids, variables)}
    return list(results.values())


def run_quick_probes(announce: Callable[[ProbeResult], None], time_limit: float = TIME_LIMIT) -> list[ProbeResult]:
    """All GPUs at once, with one import of torch. It tries no remedy."""
    results: list[ProbeResult] = []

    def record(tried: Iterable[ProbeResult]) -> None:
        for result in tried:
            results.append(_without_gpu(result) if result.gpu is None else result)
            announce(results[-1])

    with ThreadPoolExecutor(_MOST_GPUS) as threads, Bench(time_limit, forks=True) as bench:
        [first] = bench.run([0], [START])  # It counts the GPUs.
        if first.failed:
            record([first])
        else:
            for tried in threads.map(lambda gpu: list(bench.run([gpu], _QUICK)), range(len(bench.architectures) or 1)):
                record(tried)
        working = _working(bench, results)
        record(bench.run(working, [ALL_REDUCE]) if working[1:] else [_TOO_FEW])
    return results


def _working(bench: Bench, results: Iterable[ProbeResult]) -> list[int]:
    broken = {result.gpu for result in results if result.stops_the_rest}
    return [gpu for gpu in range(len(bench.architectures)) if gpu not in broken]


def _rounds(
    bench: Bench, ids: list[str], results: dict[tuple[str, int | None], ProbeResult]
) -> Iterator[tuple[list[int], list[str]]]:
    """Which GPUs run which probes together. Each round depends on what the earlier ones found."""
    yield [0], ids
    yield from (([gpu], ids) for gpu in range(1, len(bench.architectures)))
    if len(working := _working(bench, results.values())) > 1:
        yield working, [ALL_REDUCE]


def _without_gpu(result: ProbeResult) -> ProbeResult:
    if (result.id, result.result) != (START, "pass"):
        return result
    detail = "torch sees no GPU, so the probes run on the CPU and say nothing of any GPU"
    # Whoever installed a ROCm build meant to have one, unless they are judging another node.
    return dataclasses.replace(
        result, result="error" if is_rocm_available() and not is_capture() else "skip", detail=detail
    )
