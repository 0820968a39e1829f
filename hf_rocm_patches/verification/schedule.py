"""Verifying many patches side by side."""

from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from hf_rocm_patches.engine import Patch, State
from hf_rocm_patches.engine.gating import pin_obstacle
from hf_rocm_patches.engine.installed import packaged_release
from hf_rocm_patches.hardware.packages import installed_release
from hf_rocm_patches.processes import Stopped
from hf_rocm_patches.verification.results import Result
from hf_rocm_patches.verification.runner import Run, Runner, reproducer_of

_Runs = Future[list[Run]]


def results_as_they_end(patches: Sequence[Patch], runner: Runner, jobs: int) -> Generator[Result, None, None]:
    """Once the runner is stopped, this ends with the results that are whole. Closing it stops the runner."""
    obstacles = {patch: _obstacle(patch) for patch in patches}
    with ThreadPoolExecutor(jobs) as pool:
        try:
            pending = {patch: _submit(pool, runner, patch) for patch in patches if not obstacles[patch]}
            yield from (Result(patch, run, run) for patch, run in obstacles.items() if run)
            while pending:
                running = [future for futures in pending.values() for future in futures if not future.done()]
                wait(running, 0.2, FIRST_COMPLETED)  # Not for ever: on Windows, that would put off signal handlers.
                for patch in [patch for patch, futures in pending.items() if all(map(Future.done, futures))]:
                    try:
                        runs = [run for future in pending.pop(patch) for run in future.result()]
                    except Stopped:
                        continue
                    yield Result(patch, runs[0], runs[0] if runs[0].outcome == "skip" else runs[1])
        except BaseException:
            runner.stopped = True
            raise


def _submit(pool: ThreadPoolExecutor, runner: Runner, patch: Patch) -> list[_Runs]:
    """Together, the futures give the unpatched run and then the patched one."""

    def one(patched: bool) -> list[Run]:
        return [runner.run(patch, patched=patched)]

    def both() -> list[Run]:
        [unpatched] = one(False)
        return [unpatched] if unpatched.outcome == "skip" else [unpatched, *one(True)]

    reproducer = reproducer_of(patch)
    if reproducer and reproducer.side_by_side:
        return [pool.submit(one, False), pool.submit(one, True)]
    return [pool.submit(both)]


def _obstacle(patch: Patch) -> Run | None:
    """What can be said without starting a child."""
    try:
        reproducer = reproducer_of(patch)
    except Exception as error:  # noqa: BLE001 - another package's reproducer must not end the whole command
        return Run("error", f"its reproducer cannot be loaded: {error!r}")
    needed = {patch.subject.name: packaged_release(patch.subject)}
    needed |= {name: installed_release(name) for name in (reproducer.requires if reproducer else ())}
    if missing := [name for name, release in needed.items() if release is None]:
        # pip would fetch a CUDA build as their requirement.
        first = "" if installed_release("torch") else "install the build of torch for this machine, then "
        return Run("skip", f"not installed: {first}pip install {' '.join(missing)}")
    verdict = pin_obstacle(patch, packaged_release(patch.subject) or "", forced=True)
    return Run("skip", verdict.reason) if verdict and verdict.state is State.NOT_NEEDED else None
