"""The far end of `Interpreter`: imports the libraries once, then forks a child for each call."""

import contextlib
import importlib
import os
import signal
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection

import cloudpickle


def serve(connection, preload):
    for step in preload:
        module, _, function = step.partition(":")
        imported = importlib.import_module(module)
        if function:
            getattr(imported, function)()
    importlib.import_module("_pytest.assertion.rewrite")  # The functions' rewritten asserts refer to it.
    with contextlib.suppress(EOFError):
        while True:
            call, folder, time_limit = connection.recv()
            sys.stdout.flush()
            child = os.fork()
            if child == 0:
                connection.close()
                run(call, folder, time_limit)
            status = os.waitpid(child, 0)[1]
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)  # Whatever the call left running.
            connection.send(os.waitstatus_to_exitcode(status))


def run(call, folder, time_limit):
    try:
        os.setpgid(0, 0)
        signal.alarm(time_limit)
        os.chdir(folder)
        tempfile.tempdir = tempfile.mkdtemp(dir=folder)  # The child ends without clean-up handlers.
        log = os.open("output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            answer = cloudpickle.dumps((cloudpickle.loads(call)(), None))
        except BaseException:  # noqa: BLE001 - reported to the test
            answer = cloudpickle.dumps((None, traceback.format_exc()))
        with open(os.path.join(folder, "answer.pickle"), "wb") as file:
            file.write(answer)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2:])
