import faulthandler
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hf_rocm_patches.processes import Stopped, Supervisor, serve_forks, tell
from hf_rocm_patches.processes.mailbox import Mailbox, send
from tests.support.interpreters import ROOT, child_environment

EVERY_WAY = pytest.mark.parametrize("way", ["fresh", "served", "forked"])


def breed(then):
    """Starts a plain grandchild, one with a session of its own, and a daemon whose parent has gone."""
    faulthandler.disable()
    pids = [subprocess.Popen(["sleep", "600"], start_new_session=apart).pid for apart in (False, True)]
    daemon = subprocess.check_output(["sh", "-c", "sleep 600 >/dev/null & echo $!"], start_new_session=True)
    tell([os.getpid(), os.getppid(), *pids, int(daemon)])
    {"return": lambda: None, "exit": lambda: sys.exit(7), "crash": os.abort, "hang": lambda: time.sleep(600)}[then]()


def serve(_):
    serve_forks()


def start(supervisor, way, then):
    environment, server = child_environment(path=[ROOT]), None
    if way == "served":
        (server := supervisor.new_child()).start(serve, None, environment)
    child = supervisor.new_child()
    if way == "forked":
        child.fork(lambda: breed(then))
    else:
        child.start(breed, then, environment, server)
    return child, supervisor.wait_for(child.receive, 120)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(pids):
    Supervisor().wait_for(lambda: None if any(map(is_running, pids)) else True, 120)


@EVERY_WAY
@pytest.mark.parametrize(("then", "status"), [("return", 0), ("exit", 7), ("crash", -signal.SIGABRT)])
def test_a_child_that_ends_takes_along_all_that_it_started(way, then, status):
    with Supervisor() as supervisor:
        child, (pid, _keeper, *started) = start(supervisor, way, then)
        assert supervisor.wait_for(child.status, 120) == status
        assert not any(map(is_running, [pid, *started]))
    assert not child.folder.exists()


@EVERY_WAY
def test_ending_one_child_leaves_the_others(way):
    with Supervisor() as supervisor:
        (first, pids), (_, others) = (start(supervisor, way, "hang") for _ in range(2))
        with pytest.raises(TimeoutError):
            supervisor.wait_for(first.status, 0)
        first.end()
        assert not any(map(is_running, pids[2:])) and all(map(is_running, others))
    wait_until_gone(pids + others)


@EVERY_WAY
def test_nothing_outlives_a_parent_that_is_killed(way, tmp_path):
    code = f"from {__name__} import *; print(*start(it := Supervisor(), {way!r}, 'hang')[1], flush=True); input()"
    environment, pipe = child_environment(path=[ROOT], TMPDIR=tmp_path), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code], env=environment, stdin=pipe, stdout=pipe) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        assert len(pids) == 5 and all(map(is_running, pids))
        parent.kill()
    wait_until_gone(pids)


def test_threads_share_a_supervisor_and_leaving_it_stops_them():
    with ThreadPoolExecutor(3) as pool:
        with Supervisor() as supervisor:
            started = list(pool.map(lambda _: start(supervisor, "fresh", "hang"), range(3)))
            waits = [pool.submit(supervisor.wait_for, child.status) for child, _ in started]
        assert [type(wait.exception()) for wait in waits] == [Stopped] * 3
    assert not any(is_running(pid) for _, pids in started for pid in pids)


def test_half_a_message_is_not_read(tmp_path):
    send(tmp_path / "whole", "ü" * 9)
    data, mailbox = (tmp_path / "whole").read_bytes(), Mailbox(tmp_path / "growing")
    for size in range(len(data)):
        (tmp_path / "growing").write_bytes(data[:size])
        assert mailbox.receive() is None
    (tmp_path / "growing").write_bytes(data * 2)
    assert [mailbox.receive() for _ in range(3)] == ["ü" * 9, "ü" * 9, None]
