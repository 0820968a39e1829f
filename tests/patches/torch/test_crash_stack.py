import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

import hf_rocm_patches
from tests.support.interpreters import run_command, run_python
from tests.support.torch_jobs import built_torch, in_job

__all__ = ["built_torch", "in_job"]

RANK = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}
FATAL = [signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL]


def ending_of(script, variables=()):
    """The exit status and the errors of a process that runs `script`, which turns the patch on where it chooses."""
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open("errors", os.O_WRONLY | os.O_CREAT), 2)
        faulthandler.disable()
        os.environ.update(variables)
        try:
            script(lambda: hf_rocm_patches.apply("crash-stack"))
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open("errors") as errors:
        return status, errors.read()


def training_step(number):
    signal.raise_signal(number)


@pytest.mark.parametrize(
    ("number", "variables", "has_stack"),
    [
        *((number, {}, True) for number in FATAL),
        (signal.SIGTERM, RANK, True),
        (signal.SIGTERM, {"SLURM_PROCID": "11", "SLURM_NTASKS": "16"}, True),
        (signal.SIGTERM, {"RANK": "0", "WORLD_SIZE": "1"}, False),
        (signal.SIGTERM, {}, False),
    ],
)
def test_the_stack_is_printed_and_the_process_dies_of_the_same_signal(in_job, number, variables, has_stack):
    status, errors = in_job(ending_of, lambda apply: (apply(), training_step(number)), variables)
    assert (status, "in training_step" in errors) == (-number, has_stack)


@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGTERM])
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("handler", ["python", "native", "ignored", "faulthandler"])
def test_another_handler_keeps_its_place_through_a_fork_and_a_revert(in_job, number, is_first, handler):
    def script(apply):
        is_first or apply()
        if handler == "native":
            libc = ctypes.CDLL(None)
            libc.signal(number, libc._exit)
        elif handler == "faulthandler":
            own = os.open("own", os.O_WRONLY | os.O_CREAT)
            faulthandler.register(number, own, chain=True) if number == signal.SIGTERM else faulthandler.enable(own)
        else:
            signal.signal(number, signal.SIG_IGN if handler == "ignored" else lambda *_: os._exit(number))
        apply()
        os.fork() or os._exit(0)
        hf_rocm_patches.revert("crash-stack")
        training_step(number)

    def job():
        return *ending_of(script, RANK), os.path.exists("own") and os.path.getsize("own") > 0

    status = {"ignored": 0, "faulthandler": -number}.get(handler, number)
    assert in_job(job) == (status, "", handler == "faulthandler")


@pytest.mark.parametrize("steps", [["register"], ["register", "unregister"]])
def test_a_program_s_own_dump_in_front_of_its_own_handler_works_as_on_stock(in_job, steps):
    def script(apply):
        apply()
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        faulthandler.register(signal.SIGTERM, 2, chain=True)
        "unregister" in steps and faulthandler.unregister(signal.SIGTERM)
        training_step(signal.SIGTERM)

    status, errors = in_job(ending_of, script, RANK)
    assert (status, "in training_step" in errors) == (7, "unregister" not in steps)


def test_a_rank_whose_handler_has_come_and_gone_is_watched_again(in_job):
    def script(apply):
        import torch

        apply()
        signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
        with pytest.raises(ValueError, match="MASTER_ADDR"):
            torch.distributed.init_process_group("gloo")
        training_step(signal.SIGTERM)

    status, errors = in_job(ending_of, script, RANK)
    assert status == -signal.SIGTERM and "in training_step" in errors


def test_after_revert_nothing_is_printed(in_job):
    def script(apply):
        apply(), hf_rocm_patches.revert("crash-stack"), training_step(signal.SIGTERM)

    assert in_job(ending_of, script, RANK) == (-signal.SIGTERM, "")


def test_forked_workers_end_in_silence_and_their_rank_is_still_watched(in_job):
    def script(apply):
        import torch

        apply()
        for _ in range(5):
            multiprocessing.get_context("fork").Pool(2).terminate()
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        worker.start(), worker.terminate(), worker.join()
        assert next(iter(torch.utils.data.DataLoader(range(9), num_workers=2))) == 0
        training_step(signal.SIGTERM)

    status, errors = in_job(ending_of, script, RANK)
    assert (status, errors.count("Current thread")) == (-signal.SIGTERM, 1) and "in training_step" in errors


def test_a_rank_that_the_script_has_started_is_watched_while_it_waits_for_the_others(in_job):
    def script(apply):
        import torch

        apply()
        subprocess.Popen(["sh", "-c", f"until [ -e store ]; do sleep 0.1; done; kill {os.getpid()}"])
        torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=2)

    status, errors = in_job(ending_of, script)
    assert status == -signal.SIGTERM and "in init_process_group" in errors


def test_a_pool_s_workers_that_have_formed_a_group_end_in_silence(in_job):
    def script(apply):
        import torch

        def work(rank):
            torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            joined.release()
            time.sleep(60)

        apply()
        fork = multiprocessing.get_context("fork")
        joined, ranks = fork.Semaphore(0), fork.SimpleQueue()
        ranks.put(0), ranks.put(1)
        with fork.Pool(2, initializer=lambda: work(ranks.get())):
            assert joined.acquire(timeout=60) and joined.acquire(timeout=60)

    assert in_job(ending_of, script) == (0, "")


def test_workers_that_import_torch_themselves_end_in_silence_too(tmp_path, built_torch):
    (tmp_path / "job.py").write_text("""
import multiprocessing, signal, subprocess, sys, torch
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=signal.raise_signal, args=(15,))
    worker.start(), worker.join()
    helper = subprocess.run([sys.executable, "-c", "import signal, torch; signal.raise_signal(15)"])
    assert worker.exitcode == helper.returncode == -15
""")
    assert run_command([sys.executable, tmp_path / "job.py"], path=[built_torch], **RANK).stderr == ""


def test_a_native_handler_that_came_later_is_still_there_while_python_ends(built_torch):
    code = """
        import ctypes, signal, torch
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGSEGV, libc._exit)
        libc.__cxa_atexit(libc["raise"], signal.SIGSEGV, None)
    """
    assert run_python(code, path=[built_torch], check=False).returncode == signal.SIGSEGV


def test_other_builds_of_torch_get_no_handler():
    run_python("import faulthandler, torch; assert not faulthandler.is_enabled()", **RANK)
